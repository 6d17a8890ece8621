pytest_plugins = ["tests.lab.fixtures", "tests.sandbox.fixtures"]
