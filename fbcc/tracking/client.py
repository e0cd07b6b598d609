"""MLflow's client, which alone gets the tracking address with its secrets. Its errors come back without them."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import ErrorCode

from fbcc.basics.addresses import Address


def open_client(address: Address) -> MlflowClient:
    client = _call(address, MlflowClient, address.whole, address.whole)
    return client if str(address) == address.whole else cast(MlflowClient, _DiscreetClient(client, address))


class _DiscreetClient:
    def __init__(self, client: MlflowClient, address: Address):
        self._client, self._address = client, address

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(_call, self._address, getattr(self._client, method))


def _call(address: Address, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except Exception as error:
        if str(address) == address.whole:
            raise
        code = error.error_code if isinstance(error, MlflowException) else "INTERNAL_ERROR"
        redacted = MlflowException(address.hide_in(str(error)), ErrorCode.Value(code))
    raise redacted  # Outside the handler, so that no traceback shows the original.
