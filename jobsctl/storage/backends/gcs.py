"""Google Cloud Storage."""

import json
import os
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

import aiohttp

from jobsctl.errors import InvalidInputError, JobsctlError
from jobsctl.providers.errors import ProviderError, describe
from jobsctl.storage.backends.base import STORE_OPTIONS, Backend

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_PRIVATE: dict[str, Any] = {
    "iamConfiguration": {
        "publicAccessPrevention": "enforced",
        "uniformBucketLevelAccess": {"enabled": True},
    },
    "softDeletePolicy": {"retentionDurationSeconds": "0"},  # or each old checkpoint costs a week
}


class GcsBackend(Backend):
    """Access to one Cloud Storage bucket."""

    async def store(self, prefix: str | None) -> "ObjectStore":
        from obstore.store import GCSStore

        key: Any = {"application_credentials": str(_key_file())} if self._key() else {}
        return GCSStore(self.address.bucket, prefix=prefix, **key, **STORE_OPTIONS)

    async def rclone_settings(self, with_credentials: bool) -> dict[str, str]:
        settings = {"type": "google cloud storage", "bucket_policy_only": "true"}
        if not with_credentials:
            return settings | {"env_auth": "true"}
        key = self._key()
        if "private_key" in key:
            return settings | {"service_account_credentials": json.dumps(key)}
        if not {"client_id", "client_secret", "refresh_token"} <= key.keys():
            raise InvalidInputError(
                "There are no Google credentials to send. Set GOOGLE_APPLICATION_CREDENTIALS,"
                " or run `gcloud auth application-default login`."
            )
        expired = {"access_token": "-", "expiry": "2000-01-01T00:00:00Z"}
        token = json.dumps(expired | {"refresh_token": key["refresh_token"]})
        return settings | {"token": token} | {n: key[n] for n in ("client_id", "client_secret")}

    async def is_temporary(self) -> bool:
        return "private_key" not in self._key()  # Google then signs, with keys that it rotates

    def check_signing(self) -> None:
        if self._key().get("type") == "authorized_user":
            raise InvalidInputError(
                "A user's own Google login cannot sign URLs for nodes. Put a service account's key"
                " in GOOGLE_APPLICATION_CREDENTIALS, or set `jobs.force_disable_cloud_bucket`."
            )

    async def create(self) -> None:
        await self._call_api("create", "POST", "b", _PRIVATE | {"name": self.address.bucket})

    async def delete(self) -> None:
        await self._call_api("delete", "DELETE", f"b/{self.address.bucket}")

    async def _call_api(
        self, action: str, method: str, path: str, body: dict[str, Any] | None = None
    ) -> None:
        """Call Google's API directly, as obstore cannot create or delete a bucket."""
        from jobsctl.providers.gcp.credentials import sign_in

        url = f"{os.environ.get('GOOGLE_BASE_URL', 'https://storage.googleapis.com')}/storage/v1"
        try:
            async with aiohttp.ClientSession(trust_env=True) as session:
                token = await sign_in(session)
                query = {"project": token.project} if body else {}
                reply = await session.request(
                    method, f"{url}/{path}", params=query, json=body, headers=token.headers
                )
                if reply.ok or (method, reply.status) == ("DELETE", HTTPStatus.NOT_FOUND):
                    return
                reason = (await reply.json())["error"]["message"]
        except (ProviderError, aiohttp.ClientError, TimeoutError) as error:
            reason = describe(error)
        raise JobsctlError(f"Cannot {action} {self.address.root}: {reason.rstrip('.')}.")

    def _key(self) -> dict[str, str]:
        try:
            return dict(json.loads(_key_file().read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}


def _key_file() -> Path:
    folder = os.environ.get("CLOUDSDK_CONFIG", "~/.config/gcloud")
    default = f"{folder}/application_default_credentials.json"
    return Path(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", default)).expanduser()
