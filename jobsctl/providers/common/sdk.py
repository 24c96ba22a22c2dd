"""What every provider that calls an SDK or a JSON API needs."""

import asyncio
import importlib
from typing import Any

from jobsctl.providers.errors import CredentialsError

Json = dict[str, Any]


async def import_sdk(module: str, extra: str | None = None) -> Any:
    """Import a large module in a thread, so that the event loop is not blocked."""
    try:
        return await asyncio.to_thread(importlib.import_module, module)
    except ImportError:
        if not extra:
            raise
        advice = f"run `pip install '.[{extra}]'` in jobsctl's clone"
        raise CredentialsError(f"its SDK is not installed; {advice}") from None
