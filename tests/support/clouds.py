"""Stand-ins for Bedrock and Vertex AI. Each checks the sign-in, and then plays the model's maker."""

import json
import re
import struct
from base64 import b64encode
from dataclasses import replace
from urllib.parse import unquote
from zlib import crc32

from tests.support.model_server import Reply
from tests.support.services import RULES, stand_in

AWS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "the-secret-of-aws", "AWS_REGION": "eu-west-1"}
BEDROCK_KEY, GOOGLE_TOKEN = "key-of-bedrock", "token-of-google"


def bedrock():
    claude, openai = stand_in(RULES["anthropic"]), stand_in(RULES["azure"])

    def answer(request):
        if request.headers.get("authorization") != f"Bearer {BEDROCK_KEY}" and not _is_signed(request):
            return Reply({"message": "The request signature we calculated does not match."}, 403)
        if request.path == "/openai/v1/responses":
            return openai(request)
        model, action = re.fullmatch(r"/model/([^/]+)/(invoke|invoke-with-response-stream)", request.path).groups()
        if request.body.keys() & {"model", "stream"} or "anthropic_version" not in request.body:
            return Reply({"message": "Malformed input request."}, 400)
        reply = claude(_as_messages(request, unquote(model), stream=action != "invoke"))
        if not isinstance(reply.body, str):
            return reply
        events = (line.removeprefix("data: ").encode() for line in reply.body.split("\n\n") if line)
        return in_frames(*(frame({"bytes": b64encode(event).decode()}) for event in events))

    return answer


def _is_signed(request):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    said = re.search(r"SignedHeaders=(\S+), Signature=(\w+)", request.headers.get("authorization", ""))
    if not said:
        return False
    headers = {name: request.headers[name] for name in said[1].split(";")}
    signed = AWSRequest("POST", f"http://{headers['host']}{request.path}", headers, request.content)
    signed.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(
        Credentials(AWS["AWS_ACCESS_KEY_ID"], AWS["AWS_SECRET_ACCESS_KEY"]), "bedrock", AWS["AWS_REGION"]
    )
    return said[2] == signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed)


def frame(payload, exception=None):
    kind = {":message-type": "exception", ":exception-type": exception}
    named = kind if exception else {":message-type": "event", ":event-type": "chunk"}
    headers = b"".join(
        struct.pack(f"!B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    content = json.dumps(payload).encode()
    lengths = struct.pack("!II", 16 + len(headers) + len(content), len(headers))
    whole = lengths + struct.pack("!I", crc32(lengths)) + headers + content
    return whole + struct.pack("!I", crc32(whole))


def in_frames(*frames):
    return Reply(b"".join(frames), headers={"Content-Type": "application/vnd.amazon.eventstream"})


def _as_messages(request, model, **fields):
    body = {name: value for name, value in request.body.items() if name != "anthropic_version"}
    return replace(request, path="/v1/messages", body=body | {"model": model} | fields)


def vertex(region):
    claude, gemini = stand_in(RULES["anthropic"]), stand_in(RULES["gemini"])
    place = f"/v1/projects/our-project/locations/{region}"

    def answer(request):
        if request.path == "/token":
            return Reply({"access_token": GOOGLE_TOKEN, "expires_in": 3600})
        if request.headers.get("authorization") != f"Bearer {GOOGLE_TOKEN}":
            return Reply({"error": {"message": "Invalid credentials.", "status": "UNAUTHENTICATED"}}, 401)
        if request.path == f"{place}/endpoints/openapi/chat/completions" and request.body["model"].startswith(
            "google/"
        ):
            return gemini(request)
        method = "streamRawPredict" if request.body.get("stream") else "rawPredict"
        model = re.fullmatch(f"{place}/publishers/anthropic/models/(.+):{method}", request.path)
        if not model or "model" in request.body or "anthropic_version" not in request.body:
            return Reply({"error": {"message": "Not found.", "status": "NOT_FOUND"}}, 404)
        return claude(_as_messages(request, model[1]))

    return answer


def service_account(server, path):
    """Write Google's credentials for an account whose tokens come from the stand-in."""
    import trustme

    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"type": "service_account", "project_id": "our-project", "client_email": "tests@example.invalid"}
    path.write_text(json.dumps(account | {"private_key": key, "token_uri": server.url.replace("/v1", "/token")}))
    return str(path)
