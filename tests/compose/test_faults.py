"""Bad input gets one clear error, with its place and a remedy."""

import os

import pytest

from dash_sandboxes._errors import ConfigError
from dash_sandboxes._loading import limits
from dash_sandboxes._loading.compose import examine, load_file, load_mapping

HEAD = "services:\n  default:\n    image: alpine\n"


@pytest.mark.parametrize(
    ("line", "key", "said"),
    [
        ("mem_limt: 1g", "mem_limt", "Did you mean 'mem_limit'?"),
        ("Command: a", "Command", "Did you mean 'command'?"),
        ("healthcheck: {intreval: 1s}", "healthcheck.intreval", "Did you mean 'interval'?"),
        ("image: debian", "image", "given twice, first on line 3"),
        ("depends_on: [defualt]", "depends_on[0]", "Did you mean 'default'?"),
        ("depends_on: {db: {condition: service_started}}", "depends_on.db", "no such service"),
        ("depends_on: [default]", "depends_on[0]", "default -> default"),
        ("depends_on: db", "depends_on", "a mapping or a list, not text"),
        ("links: [db]", "links[0]", "no such service"),
        ("network_mode: service:db", "network_mode", "no such service"),
        ("network_mode: nono", "network_mode", "Did you mean 'none'?"),
        ("network_mode: ${NOT_SET}", "network_mode", "is not a choice"),
        ("networks: [back]", "networks[0]", "network is not defined"),
        ("networks: {default: {ipv4_address: 10.0.0.2}}", "networks.default.ipv4_address", "ipam"),
        ("volumes: [data:/data]", "volumes[0]", "begins with './'"),
        ("volumes: ['./a:b:ro']", "volumes[0]", "must be absolute"),
        ("volumes: [':/b']", "volumes[0]", "is not a mount"),
        ("volumes: [{source: a, target: /a}]", "volumes[0]", "`type` is missing"),
        ("volumes: [{type: image, source: a, target: /a}]", "volumes[0].type", "not supported"),
        ("volumes: ./a:/a", "volumes", "a list, not text"),
        ("secrets: [token]", "secrets[0]", "secret is not defined"),
        ("extends: base", "extends", "no service 'base'"),
        ("extends: default", "extends", "default -> default"),
        ("extends: {file: gone.yaml, service: a}", "extends.file", "gone.yaml: no such file"),
        ("env_file: gone.env", "env_file", "gone.env: no such file"),
        ("env_file: .", "env_file", "it is a folder"),
        ("mem_limit: lots", "mem_limit", "'lots' is not a size"),
        ("mem_limit: 1,5g", "mem_limit", "like 512m"),
        ("mem_limit: 512", "mem_limit", "counts bytes"),
        ("mem_limit:", "mem_limit", "is not a size"),
        ("memswap_limit: 1g", "memswap_limit", "needs a `mem_limit`"),
        ("storage_opt: {size: big}", "storage_opt.size", "'big' is not a size"),
        ("storage_opt: {inodes: 9}", "storage_opt.inodes", "Only `size`"),
        ("cpus: -1", "cpus", "number of CPUs"),
        ("cpus: nan", "cpus", "number of CPUs"),
        ("init: maybe", "init", "true or false"),
        ("stop_grace_period: 10", "stop_grace_period", "with a unit"),
        ("ports: ['80:70000']", "ports[0]", "65535"),
        ("ports: ['1-2:1-3']", "ports[0]", "differ in length"),
        ("ports: ['8000-8010:80']", "ports[0]", "one host port for each"),
        ("cap_add: [net_admn]", "cap_add[0]", "Did you mean 'NET_ADMIN'?"),
        ("gpus: [{driver: nvidea}]", "gpus[0].driver", "Did you mean 'nvidia'?"),
        ("ports: [http]", "ports[0]", "is not a port"),
        ("extra_hosts: [db]", "extra_hosts[0]", "NAME=ADDRESS"),
        ("ulimits: {nofiles: 1}", "ulimits.nofiles", "nofile"),
        ("ulimits: {nofile: {soft: 2, hard: 1}}", "ulimits.nofile", "above the hard"),
        ("gpus: [{capabilities: [tpu]}]", "gpus[0].capabilities", "only GPUs"),
        ("working_dir: app", "working_dir", "absolute"),
        ("command: echo 'a", "command", "quote is not closed"),
        ("command: a $$(b(c)", "command", "parenthesis"),
        ("healthcheck: {test: [curl, x]}", "healthcheck.test", "begin with CMD"),
        ("environment: [A: b]", "environment[0]", "- NAME=value"),
        ("environment: {A: [b]}", "environment.A", "in quotes"),
        ('environment: {A: "\\0"}', "environment.A", "NUL"),
        ("hostname: ${A", "hostname", "write $$"),
        ("hostname: ${NOT_SET:?name the host}", "hostname", "name the host"),
        ("hostname: *name", "hostname", "names no anchor"),
        ("hostname: !a b", "hostname", "in quotes"),
        ("x-local: &a [*a]", "x-local[0]", "names no anchor"),
    ],
)
def test_a_fault_in_a_service(line, key, said, faults, tmp_path):
    [fault] = faults(f"{HEAD}    {line}\n")
    place = fault.node.file, fault.node.line, fault.node.key
    assert place == (str(tmp_path / "compose.yaml"), 4, f"services.default.{key}")
    assert said in f"{fault.message} {fault.remedy}"


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (b"services:\n  default:\n\timage: a\n", 3, "Indent with spaces"),
        (b"services:\n  default:\n    image: a\n  \tinit: true\n", 4, "Indent with spaces"),
        (b"services:\n  default:\n    image: a\n   init: true\n", 4, "not valid YAML"),
        (b"services:\n  default:\n    image: 'a\n", 4, "began on line 3"),
        (b"services:\n  default:\n    image: caf\xe9\n", 3, "Save the file as UTF-8"),
        (b"services:\n  default:\n    image: \x1b\n", 3, "control character"),
        (b"services:\n  default:\n    image: {{ x }}\n", 3, "key must be text"),
        (b"services:\n  default:\n    image: Alpine\n", 3, "lower case"),
        (b"services:\n  default:\n    image: --help\n", 3, "not the name of an image"),
        (b"services:\n  default:\n    init: true\n", 2, "`image` or `build`"),
        (b"services:\n  default: alpine\n", 2, "a mapping, not text"),
        (b"services:\n  default:\n    imgae: a\n", 3, "Did you mean 'image'?"),
        (b"services:\n  app: {image: a}\n", 1, "x-default: true"),
        (b"service:\n  default: {image: a}\n", 1, "Did you mean 'services'?"),
        (b"include: [gone.yaml]\n", 1, "no such file"),
        (b"include: ['https://a.test/c.yaml']\n", 1, "not fetched"),
        (b"```yaml\nservices: {}\n```\n", 1, "Markdown fence"),
        (b"services:\n  default:\n    image:\xc2\xa0a\n    init: true\n", 3, "no-break space"),
        (b"services:\n  default:\n    \xc2\xa0image: a\n", 3, "no-break space"),
        (HEAD.encode() + b"networks: {default: {driver_opts: {parent: eth0}}}", 4, "only the MTU"),
        (b"FROM alpine\n", 1, "not a Compose file"),
        (b"# nothing\n", None, "empty"),
    ],
)
def test_a_fault_in_a_file(text, line, said, faults):
    [fault] = faults(text)
    assert fault.node.line == line
    assert said in f"{fault.message} {fault.remedy}"


def test_one_error_holds_every_fault(load, tmp_path):
    with pytest.raises(ConfigError) as caught:
        load(f"{HEAD}    depends_on: [db]\n    cpus: many\n    tyy: true\n")
    error = caught.value
    assert (error.line, error.key) == (4, "services.default.depends_on[0]")
    assert all(f"{tmp_path}/compose.yaml:{line}: " in str(error) for line in (4, 5, 6))


def test_a_fault_under_an_anchor_is_reported_once(faults):
    [fault] = faults("x-a: &a {image: a, cpus: x}\nservices: {default: *a, b: {<<: *a}}")
    assert fault.node.line == 1


def test_two_faults_on_one_line_are_both_reported(faults):
    assert len(faults("services: {default: {image: a, tyy: true, inti: true}}")) == 2


def test_a_fault_in_another_file_is_placed_there(faults, write):
    part = write("services:\n  db:\n    image: a\n    cpus: x\n", "sub/part.yaml")
    [fault] = faults(f"include: [sub/part.yaml]\n{HEAD}")
    assert (fault.node.file, fault.node.line) == (str(part), 4)


def test_cycles_are_spelled_out(faults, write):
    write("include: [compose.yaml]", "a.yaml")
    [fault] = faults(f"include: [a.yaml]\n{HEAD}")
    assert "compose.yaml -> a.yaml -> compose.yaml" in fault.message

    write("services: {b: {extends: {file: compose.yaml, service: default}}}", "b.yaml")
    [fault] = faults(f"{HEAD}    extends: {{file: b.yaml, service: b}}")
    assert "b -> default -> b" in fault.message

    [fault] = faults(f"{HEAD}    depends_on: [db]\n  db: {{image: a, links: [default]}}")
    assert "default -> db -> default" in fault.message


def test_a_fifo_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "compose.yaml")
    with pytest.raises(ConfigError, match="not a regular file"):
        load_file(tmp_path / "compose.yaml")


def multiplying_aliases(first, levels):
    lines = [f"x-{i}: &a{i} [{f'*a{i - 1},' * 9}]" for i in range(1, levels)]
    return "\n".join([f"x-0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#" * limits.FILE_BYTES, "larger than 2 MiB"),
        ("x-a: " + "[" * 100_000, "nested more than 64"),
        ("x-a: '" + "${U:-" * 100 + "}" * 100 + "'", "nested more than 64"),
        (multiplying_aliases("a", 30), "more than 50,000 values"),
        (multiplying_aliases("a" * 100_000, 4), "more than 8 MiB"),
        ("    ports: [1-40000, 2-40000]", "more than 50,000 values"),
        (
            "".join(f"  s{i}: {{extends: s{i + 1}}}\n" for i in range(99)) + "  s99: {image: a}",
            "more than 64 long",
        ),
        ("".join(f"    key{i}: a\n" for i in range(5000)), "stopped at 100 faults"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(text, said, load):
    with pytest.raises(ConfigError, match=said):
        load(HEAD + text)


def test_limits_across_files(load, write):
    for level in range(20):
        write(f"include: [{level + 1}.yaml, {level + 1}.yaml]", f"{level}.yaml")
    write("services: {}", "20.yaml")
    with pytest.raises(ConfigError, match="more than 500 files"):
        load(f"include: [0.yaml]\n{HEAD}")
    write("V=x\n" + "V=$V$V\n" * 64, ".env")
    with pytest.raises(ConfigError, match="more than 8 MiB"):
        load(HEAD)


def test_a_mapping_that_holds_itself_is_refused(tmp_path):
    data = {}
    data["services"] = data
    with pytest.raises(ConfigError, match="nested"):
        load_mapping(data, base=tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{key}: ${{SECRET}}"
            for key in ("cpus", "init", "mem_limit", "network_mode", "extends")
        ),
        *(f"{key}: ${{SECRET}}" for key in ("env_file", "working_dir", "restart", "pull_policy")),
        *(f"{key}: ['${{SECRET}}']" for key in ("depends_on", "networks", "secrets", "links")),
        *(f"{key}: ['${{SECRET}}']" for key in ("ports", "volumes", "extra_hosts", "dns")),
        "volumes: ['${SECRET}:/a']",
        "volumes: ['/a:/a:${SECRET}']",
        "command: a ' $SECRET",
        "hostname: ${U:?$SECRET}",
        "environment: ['=hunter2']",
        "environment: ['A hunter2']",
        "environment: {A: 'hunter2${'}",
        "environment: {A: 'a$hunter2'}",
        "environment: {A: 'hunter2",
        "environment: {A: *hunter2}",
        "environment: {A: !hunter2 }",
        "environment: A=hunter2",
        "env_file: bad.env",
        "env_file: dollar.env",
    ],
)
def test_no_message_shows_the_value_of_a_variable(line, write, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    write("hunter2 !\nB hunter2=\nA='hunter2\n", "bad.env")
    write("PASSWORD=a$hunter2\n", "dollar.env")
    report = examine(write(f"{HEAD}    {line}\n")).report
    messages = [f"{found} {found.remedy}" for found in report.faults + report.warnings]
    assert messages
    assert "hunter2" not in " ".join(messages)


def test_a_cdi_request_that_names_no_device_is_not_dropped(faults):
    [fault] = faults("services: {default: {image: a, gpus: [{driver: cdi, count: 1}]}}")
    assert "none is named" in fault.message


def test_an_assignment_written_as_a_key_is_not_shown(faults):
    [fault] = faults("services: {default: {image: a, environment: {TOKEN=hunter2}}}")
    assert str(fault).endswith("services.default.environment.TOKEN: this is not a valid name.")
