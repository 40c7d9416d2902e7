"""One HTTP POST, with its failure sorted into temporary and permanent."""

import httpx
from pydantic import SecretStr

from monitor.contracts import DeliveryError

SECONDS = 10
# These find fault with the message itself. Wrong credentials or a wrong path can be fixed.
PERMANENT = (400, 413, 422)


def post_json(url: str, body: bytes, headers: dict[str, SecretStr | str]) -> None:
    plain = {k: v if isinstance(v, str) else v.get_secret_value() for k, v in headers.items()}
    try:
        response = httpx.post(
            url, content=body, headers={"Content-Type": "application/json"} | plain, timeout=SECONDS
        )
    except httpx.HTTPError as error:
        # Not the error's own text: it can hold the URL, which is often the secret.
        raise DeliveryError(f"no answer from the receiver ({type(error).__name__})") from None
    if not response.is_success:
        status = response.status_code
        raise DeliveryError(f"the receiver answered {status}", permanent=status in PERMANENT)
