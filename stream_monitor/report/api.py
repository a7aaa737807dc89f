"""The JSON API, version 1. Each handler's docstring is its description in the OpenAPI document."""

from typing import Annotated, Any

from litestar import Controller, Request, get, post
from litestar.di import NamedDependency
from litestar.exceptions import (
    ClientException,
    NotAuthorizedException,
    NotFoundException,
    PermissionDeniedException,
    ServiceUnavailableException,
)
from litestar.params import FromQuery, JSONBody, QueryParameter, SkipValidation

from stream_monitor.events import InvalidEventError
from stream_monitor.kafka.connection import BrokerError
from stream_monitor.messages import MAX_CYCLE, Alert, AlertState, Assessment, Event, Name
from stream_monitor.report.access import is_cross_origin
from stream_monitor.report.fleet import build_planned_fleet
from stream_monitor.report.payloads import (
    EngineDetail,
    EngineSeries,
    EngineSummary,
    FleetStatus,
    MarginHistory,
    TypePlan,
    WriteRecord,
)
from stream_monitor.report.service import FleetService

MAX_PAGE_SIZE = 10_000
_SENT_FIELDS = {*Event.__struct_fields__} - {"id", "revision", "withdrawn", "warning"}

Service = NamedDependency[SkipValidation[FleetService]]
CycleBound = Annotated[int, QueryParameter(ge=0, le=MAX_CYCLE)]
PageSize = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE_SIZE)]


class EventRequest(Event, kw_only=True, forbid_unknown_fields=True):
    """An event, with the type of its engine."""

    engine_type: Name


def require_writer(request: Any, _: object) -> None:
    """Refuse a request that may not write, before its body is read."""
    policy = request.app.state.service.write_policy
    if is_cross_origin(request.headers):
        raise PermissionDeniedException("a page of another origin may not send events")
    if policy.access == "off":
        raise PermissionDeniedException("writes are off: start `serve` with --allow-writes")
    if policy.access != "open" and not policy.identify_user(request.headers):
        raise NotAuthorizedException(
            "a write needs a valid token, or a login at the proxy",
            headers={"WWW-Authenticate": "Bearer"},
        )


class FleetController(Controller):
    path = "/api/v1"

    @get("/status", sync_to_thread=True)
    def get_status(self, service: Service, request: Request[Any, Any, Any]) -> FleetStatus:
        """How current the data is, each engine type's units, and whether writes are allowed."""
        return service.build_status(service.write_policy.identify_user(request.headers))

    @get("/engines", sync_to_thread=True)
    def list_engines(self, service: Service) -> list[EngineSummary]:
        """Every engine's latest figures, open alerts and planning, the worst engine first."""
        return build_planned_fleet(service.database).engines

    @get("/engine", sync_to_thread=True)
    def get_engine(
        self, service: Service, engine_type: FromQuery[str], engine_id: FromQuery[str]
    ) -> EngineDetail:
        """One engine's alert histories and events."""
        if not (detail := service.database.get_detail(engine_type, engine_id)):
            raise NotFoundException("no engine has that type and id")
        return detail

    @get("/series", sync_to_thread=True)
    def get_series(
        self, service: Service, engine_type: FromQuery[str], engine_id: FromQuery[str]
    ) -> EngineSeries:
        """One engine's flights, packed for charts. For exact values, use /assessments."""
        return service.database.get_series(engine_type, engine_id)

    @get("/assessments", sync_to_thread=True)
    def list_assessments(
        self,
        service: Service,
        engine_type: FromQuery[str],
        engine_id: FromQuery[str],
        from_cycle: CycleBound = 0,
        to_cycle: CycleBound = MAX_CYCLE,
        limit: PageSize = MAX_PAGE_SIZE,
    ) -> list[Assessment]:
        """One engine's assessments by cycle, each at its latest revision. None is withdrawn."""
        database = service.database
        return database.list_assessments(engine_type, engine_id, from_cycle, to_cycle, limit)

    @get("/alerts", sync_to_thread=True)
    def list_alerts(
        self,
        service: Service,
        states: Annotated[list[AlertState] | None, QueryParameter(name="state")] = None,
    ) -> list[Alert]:
        """Each alert's latest message. `state` may be repeated."""
        return service.database.list_alerts(states)

    @get("/margins", sync_to_thread=True)
    def list_margins(self, service: Service, engine_type: FromQuery[str]) -> list[MarginHistory]:
        """Samples of the smoothed EGT margin of each engine of one type."""
        return service.database.list_margin_histories(engine_type)

    @get("/planning", sync_to_thread=True)
    def list_plans(self, service: Service) -> list[TypePlan]:
        """Each engine type's fuel penalty, washes and expected removals by month."""
        return build_planned_fleet(service.database).plans

    @get("/writes", sync_to_thread=True)
    def list_writes(self, service: Service, limit: PageSize = 100) -> list[WriteRecord]:
        """The events that were sent through this API, newest first, with the daemon's answers."""
        return service.database.list_writes(limit)

    @post("/events", status_code=202, guards=[require_writer])
    async def send_event(
        self, service: Service, request: Request[Any, Any, Any], data: JSONBody[EventRequest]
    ) -> WriteRecord:
        """Send an event to the daemon. It is pending until the daemon applies or rejects it."""
        fields = {name: getattr(data, name) for name in _SENT_FIELDS}
        fields["by"] = service.write_policy.identify_user(request.headers) or data.by
        try:
            return await service.send_event(data.engine_type, Event(**fields))
        except InvalidEventError as error:
            raise ClientException(str(error)) from None
        except BrokerError as error:
            raise ServiceUnavailableException(str(error)) from None
