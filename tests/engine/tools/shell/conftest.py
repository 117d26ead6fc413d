from tests.support.sandbox import shell, user_home

__all__ = ["shell", "user_home"]
