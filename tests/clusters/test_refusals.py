"""What Apptainer cannot do is refused by name."""

import dataclasses

import pytest

from dash_sandboxes import ApptainerConfig, UnsupportedError
from dash_sandboxes._engines.apptainer import unsupported
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._model.project import Project, Service
from tests.clusters.helpers import compose

LISTED = unsupported.HONOURED | unsupported.PARTLY_HONOURED | unsupported.WITHOUT_EFFECT
FIELDS = {field.name for field in dataclasses.fields(Service)}


def check(service):
    unsupported.require_support(Project(services={"default": service}))


def check_compose(top=None, **service):
    mapping = compose(**service) | (top or {})
    unsupported.require_support(resolve(mapping, ApptainerConfig).project)


def test_every_listed_field_exists():
    assert LISTED <= FIELDS


@pytest.mark.parametrize("field", sorted(FIELDS - LISTED))
def test_any_other_field_is_refused(field):
    with pytest.raises(UnsupportedError, match=f"- {field}\n"):
        check(Service(name="default", network_mode="none", **{field: "set"}))


def test_a_field_that_is_added_later_is_refused():
    later = dataclasses.make_dataclass(
        "Later", [("warp_drive", bool, False)], bases=(Service,), frozen=True, kw_only=True
    )
    with pytest.raises(UnsupportedError, match="warp_drive"):
        check(later(name="default", network_mode="none", warp_drive=True))


@pytest.mark.parametrize(
    ("service", "named"),
    [
        ({"network_mode": "container:other"}, "network_mode: container:other"),
        ({"runtime": "runsc"}, "runtime: runsc"),
        ({"platform": "linux/s390x"}, "platform: linux/s390x"),
        ({"environment": {"a.b": "1"}}, "'a.b'"),
        ({"environment": {"UID": "1"}}, "'UID'"),
        ({"tmpfs": ["/cache:suid"]}, r"/cache \(option suid"),
        ({"extra_hosts": ["host:host-gateway"]}, "host-gateway"),
        ({"mem_swappiness": 10}, "memory_swappiness"),
        ({"privileged": True, "cap_add": ["NET_ADMIN"]}, "privileged\n- cap_add"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_named(service, named):
    with pytest.raises(UnsupportedError, match=named):
        check_compose(**service)


def test_a_lone_service_on_an_internal_network_is_offline():
    check_compose(
        {"networks": {"inner": {"internal": True}}}, network_mode=None, networks=["inner"]
    )


def test_each_service_that_is_refused_is_named():
    services = {name: Service(name=name, tty=True) for name in ("default", "database")}
    with pytest.raises(UnsupportedError, match=r"(?s)'default':\n- tty.*'database':\n- tty"):
        unsupported.require_support(Project(services=services))
