"""The fair queue beside the polling of real Argo and Flyte controllers."""
