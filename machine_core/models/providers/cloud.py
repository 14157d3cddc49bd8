"""A cloud serves several makers' models, each in its maker's format, to whoever is signed in to that cloud."""

import json
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, ClassVar

from machine_core.models.bodies import Body
from machine_core.models.providers.hosted import Hosted
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.route import Route
from machine_core.models.variables import variable
from machine_core.models.written import Api, AskedApi
from machine_core.records.errors import install_extra
from machine_core.records.faults import ProviderFault

_REGION = re.compile(r"[a-z0-9-]{1,40}")


class SignedFormat(SdkFormat):
    """A cloud's client rewrites the body and signs the request, so it is given the body as data, and no key of ours."""

    def payload(self, body: Body) -> tuple[dict[str, Any], dict[str, str]]:
        return {"body": json.loads(bytes(body))}, {}

    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in headers.items() if name != "Authorization"}


class Cloud(Hosted):
    takes_entry = False  # The address in an entry must not be sent the cloud's credentials.
    signs_in = True

    extra: ClassVar[str]
    packages: ClassVar[tuple[str, ...]]
    region_variables: ClassVar[tuple[str, ...]]
    usual_region: ClassVar[str] = ""
    apis: ClassVar[Mapping[str, Api]]  # Each key is a part of a model's name.
    serves: ClassVar[str]

    @property
    def region(self) -> str:
        """It becomes part of an address, so anything but a region's name counts as none."""
        region = next(filter(None, map(variable, self.region_variables)), self.usual_region)
        return region if _REGION.fullmatch(region) else ""

    def api_for(self, route: Route) -> Api:
        return next((api for part, api in self.apis.items() if part in route.model), "messages")

    def speaks(self, route: Route, api: AskedApi) -> bool:
        return api == self.api_for(route)

    def shutdown_date(self, route: Route) -> str | None:
        return None

    def missing(self, route: Route) -> str | None:
        if not all(map(_is_installed, self.packages)):
            return f"{route.provider} needs its SDK. {install_extra(self.extra)}"
        if not self.region:
            return f"{route.provider} needs the name of a region. Set {self.region_variables[0]}."
        if not any(part in route.model for part in self.apis):
            return f"{route.provider} cannot call {route.model}. It calls {self.serves}."
        return None


def not_signed_in(cloud: str, remedy: str, error: Exception | None = None) -> ProviderFault:
    """A library's own message may quote a credential, so only its kind is told."""
    cause = f" ({type(error).__name__})" if error else ""
    where = "On a team, do that where the workers and the server run."
    return ProviderFault("blocked", f"Cannot sign in to {cloud}{cause}. {remedy} {where}", code="key")


def _is_installed(package: str) -> bool:
    return bool(find_spec(package.partition(".")[0]) and find_spec(package))
