"""The server's OpenAPI description."""

from typing import Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from lidframe import __version__
from lidframe.inference.result import Identification
from lidframe.serve.limits import Limits
from lidframe.serve.monitoring import Monitor
from lidframe.serve.options import DetectOptions, IdentifyOptions, Options
from lidframe.serve.service import Service
from lidframe.serve.uploads import AUDIO_FIELD

_INTRODUCTION = """Spoken language identification.

Live audio goes to the WebSocket `/stream?sample_rate=8000&encoding=s16le|mulaw|alaw`, as binary messages
and then the text `end`. It answers for each second of audio, and last with `segments`."""
_ACCESS_ERRORS = {401: "The token is missing or wrong.", 403: "The origin or the host name isn't allowed."}
_UPLOAD_ERRORS = {
    400: "The form is malformed.",
    408: "The upload stalled.",
    413: "The file is too large, or the recording too long.",
    422: "The audio or an option can't be used.",
    503: "The server is busy.",
}
_FORM = {
    "schema": {
        "type": "object",
        "required": [AUDIO_FIELD],
        "properties": {AUDIO_FIELD: {"type": "string", "format": "binary"}},
        "additionalProperties": False,
    },
    "encoding": {AUDIO_FIELD: {"contentType": "audio/*, video/*"}},
}


class Detection(BaseModel):
    """Whisper's name and code for the language. It is empty where there is no answer."""

    detected_language: str | None = None
    language_code: str | None = None
    confidence: float | None = None


class Status(BaseModel):
    version: str
    fingerprint: str = Field(description="A hash of the model's stages, options and fitted state.")
    languages: list[str]
    language_names: dict[str, str] = Field(description="Each label's English name, or else the label.")
    default_languages: list[str] = Field(description="The candidates, unless a request names others.")
    requests: int = Field(description="Uploads in progress.")
    streams: int = Field(description="Live streams.")
    limits: Limits


class Health(BaseModel):
    status: Literal["ok"]


class Problem(BaseModel):
    error: str = Field(description="The cause, and the remedy.")


def build_description(needs_token: bool) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def describe_response(description: str, body_type: Any) -> dict[str, Any]:
        # As a list's items, so that a model is referred to by name.
        schema = TypeAdapter(list[body_type]).json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(schema["$defs"])
        return {"description": description, "content": {"application/json": {"schema": schema["items"]}}}

    def describe_errors(errors: dict[int, str]) -> dict[str, Any]:
        return {str(status): describe_response(cause, Problem) for status, cause in errors.items()}

    def describe_operation(
        name: str, result_type: Any, options: type[Options] | None = None
    ) -> dict[str, Any]:
        responses = describe_errors(_ACCESS_ERRORS | (_UPLOAD_ERRORS if options else {}))
        return {
            "operationId": name.removeprefix("get_"),
            "summary": getattr(Service, name).__doc__,
            "responses": {"200": describe_response("The result.", result_type)} | responses,
            **(_describe_upload(options) if options else {}),
        }

    health: dict[str, Any] = describe_operation("check_health", Health) | {"security": []}
    health["responses"] = {"200": health["responses"]["200"]}
    text = {"description": "The metrics.", "content": {"text/plain": {"schema": {"type": "string"}}}}
    metrics = {
        "operationId": "metrics",
        "summary": Monitor.get_metrics.__doc__,
        "responses": {"200": text} | describe_errors(_ACCESS_ERRORS),
    }
    document = {
        "openapi": "3.1.0",
        "info": {"title": "lidframe", "version": __version__, "description": _INTRODUCTION},
        "paths": {
            "/identify": {
                "post": describe_operation(
                    "identify", Identification | list[Identification | Problem], IdentifyOptions
                )
            },
            "/detect-language": {"post": describe_operation("detect_language", Detection, DetectOptions)},
            "/status": {"get": describe_operation("get_status", Status)},
            "/health": {"get": health},
            "/metrics": {"get": metrics},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if needs_token else [],
    }
    schemas["Identification"]["required"] = list(Identification(None, path="").as_dict())
    return document


def _describe_upload(options: type[Options]) -> dict[str, Any]:
    parameters = [
        # A URL has no null, which is the second choice wherever there are two.
        {
            "name": name,
            "in": "query",
            "description": schema["description"],
            "schema": schema.get("anyOf", [schema])[0],
        }
        for name, schema in options.model_json_schema()["properties"].items()
    ]
    return {
        "parameters": parameters,
        "requestBody": {"required": True, "content": {"multipart/form-data": _FORM}},
    }
