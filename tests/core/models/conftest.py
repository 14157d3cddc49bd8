from tests.support.metered import connect, payer  # noqa: F401
