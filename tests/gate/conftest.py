from tests.runner.conftest import space

__all__ = ["space"]
