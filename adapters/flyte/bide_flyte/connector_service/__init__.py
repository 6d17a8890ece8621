"""The connector: Flyte's Create, Get and Delete, on the core's Runner. It loads no flytekit."""
