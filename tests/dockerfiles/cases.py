"""Dockerfiles, each with what Docker makes of it. tests/vm/test_buildkit.py confirms the values."""

import io
import tarfile
from dataclasses import dataclass, field

from tests import support


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Case:
    """`FROM BUSYBOX` is put before a Dockerfile that has no FROM."""

    dockerfile: str
    script: str
    right: str
    # By path: text or bytes, either of those with a mode, or a link.
    files: dict = field(default_factory=dict)
    args: dict = field(default_factory=dict)
    # A Dockerfile to build first, whose image is BASE.
    base: str = ""
    # Part of the built image's config.
    config: dict = field(default_factory=dict)
    # The words of the refusal, and the first Podman that needs none.
    refusal: str = ""
    built_from: tuple = (99,)
    # The virtual machine's BuildKit 0.13 fails on it, or gives an older result.
    unconfirmed: bool = False
    is_slow: bool = True

    def write(self, folder, base=""):
        """A context, in which the secret `tok` is the file a.txt."""
        text = self.dockerfile if "FROM" in self.dockerfile else f"FROM BUSYBOX\n{self.dockerfile}"
        text = text.replace("BUSYBOX", support.BUSYBOX).replace("FROM BASE", f"FROM {base}")
        for name, given in {"Dockerfile": text + "\n", "a.txt": "hi\n", **self.files}.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(given, Link):
                path.symlink_to(given.target)
                continue
            content, mode = given if isinstance(given, tuple) else (given, 0o644)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            path.chmod(mode)
        return folder


def archive():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        member = tarfile.TarInfo("packed")
        member.uid, member.gid, member.mode = 5, 6, 0o640
        tar.addfile(member)
    return data.getvalue()


def empty(*names):
    return dict.fromkeys(names, "")


LIST = "find . ! -type d | sort | xargs"
WITH_A_VOLUME = """FROM BUSYBOX
RUN mkdir /data && echo old > /data/old && chown 1000 /data && touch /su && chmod 4755 /su
ENV KEPT="a 'b' \\$c"
LABEL kept=yes
EXPOSE 5432
WORKDIR /data
STOPSIGNAL SIGINT
HEALTHCHECK --interval=1s --retries=2 CMD true
VOLUME /data
ENTRYPOINT ["env"]
CMD ["sleep", "1d"]"""
LINES = "".join(f"# line {number:06} {'x' * 60}\n" for number in range(1200))

CASES = {
    "volume-then-run": Case(
        "VOLUME /data\nRUN mkdir -p /data && echo seeded > /data/seed",
        "cat /data/seed",
        "seeded",
        config={"Volumes": {"/data": {}}},
    ),
    "volume-workdir": Case(
        'WORKDIR /app\nVOLUME ["/app"]\nRUN echo code > /app/main.py', "cat /app/main.py", "code"
    ),
    "volume-of-a-stage": Case(
        "FROM BUSYBOX AS a\nARG D=/data\nVOLUME $D\nFROM a\nRUN mkdir -p /data; echo 1 > /data/f",
        "cat /data/f",
        "1",
        config={"Volumes": {"/data": {}}},
        is_slow=False,
    ),
    "volume-of-an-image": Case(
        "FROM BASE\nRUN echo new > new; rm old",
        'ls /data; echo "$KEPT"; stat -c %u:%a /data /su /tmp',
        "new\na 'b' $c\n1000:755\n0:4755\n0:1777",
        base=WITH_A_VOLUME,
        config={
            "Volumes": {"/data": {}},
            "ExposedPorts": {"5432/tcp": {}},
            "Entrypoint": ["env"],
            "Cmd": ["sleep", "1d"],
            "WorkingDir": "/data",
            "StopSignal": "SIGINT",
        },
    ),
    "arg-default-nocolon": Case("ENV E=${NOPE-d}", "echo $E", "d"),
    "arg-inherit": Case(
        "FROM BUSYBOX AS base\nARG V=7\nFROM base\nRUN echo v$V > /out", "cat /out", "v7"
    ),
    "arg-pattern": Case(
        "ARG V=3.11.4\nENV M=${V%.*} N=${V#*.} R=${V//./_}", "echo $M $N $R", "3.11 11.4 3_11_4"
    ),
    "arg-scopes": Case(
        """ARG G=global HIDDEN=1
FROM BUSYBOX AS a
ARG G A="one two" GIVEN=default TARGETOS
ARG B=$A! MADE=$GIVEN
ENV E=env
ARG E=arg
RUN echo $E > /out
FROM a
RUN echo "$G,$B,$GIVEN,$E,$TARGETOS,${HIDDEN-unset},${UNDECLARED-unset}" >> /out
ENV COPIED=$MADE""",
        'cat /out; echo "$E,$COPIED,${G-unset}"',
        'arg\nglobal,one two!,it\'s\n$x "y" \\,env,linux,unset,unset\nenv,it\'s\n$x "y" \\,unset',
        args={"GIVEN": 'it\'s\n$x "y" \\', "UNDECLARED": "1"},
        is_slow=False,
    ),
    "words": Case(
        r"""ARG EMPTY= P=/a/b/c.tar.gz
ENV A=${EMPTY-x}${EMPTY:-y}${EMPTY+z}${NO+w}${P:?} B=${P##*/}:${P%%.*}:${P/b*./-} \
  # a comment
  C='$P \' D="\$P \a \"q\"" E=a\ b F=${NO:-${P#/?/}} G=é$
ENV OLD a  "b"
ENV A=2 H=$A""",
        'printf "%s\\n" "$B" "$C" "$D" "$E" "$F" "$G" "$OLD" "$H"',
        'c.tar.gz:/a/b/c:/a/-gz\n$P \\\n$P \\a "q"\na b\nb/c.tar.gz\né$\na  b\nyz/a/b/c.tar.gz',
    ),
    "from-forms": Case(
        'ARG V=latest.1 NAME=BUSYBOX\nFROM ${NAME:?x}:"${V%.*}"\nRUN echo 1 > /out', "cat /out", "1"
    ),
    "backtick": Case(
        "# escape=`\nFROM BUSYBOX\nENV A=c:\\d `\n  B=`$x\nRUN echo a\\\\",
        'printf "%s\\n" "$A $B"',
        "c:\\d $x",
    ),
    "workdir": Case(
        "WORKDIR /a\nWORKDIR /b\nUSER agent\nRUN true\nWORKDIR /tmp/c\nCOPY a.txt .\nWORKDIR d",
        "stat -c %u /a /b /tmp/c /tmp/c/a.txt /tmp/c/d | xargs",
        "0 0 1000 0 1000",
    ),
    "shell": Case(
        "FROM BASE\nRUN <<E\necho $S > /out\nE\nRUN echo $S >> /out\nCMD sleep 1d",
        "cat /out",
        "set\nset",
        base='FROM BUSYBOX\nSHELL ["env", "S=set", "sh", "-c"]',
        config={"Cmd": ["env", "S=set", "sh", "-c", "sleep 1d"]},
    ),
    "onbuild-of-an-image": Case(
        "FROM BASE\nENV B=$A",
        "cat /a.txt; echo $B",
        "hi\n1",
        base="FROM BUSYBOX\nONBUILD COPY a.txt /\nONBUILD ENV A=1",
    ),
    "onbuild-of-a-stage": Case(
        "FROM BUSYBOX AS a\nONBUILD COPY a.txt /\nONBUILD RUN echo 1 >> /a.txt\nFROM a",
        "cat /a.txt",
        "hi\n1",
    ),
    "health-start-interval": Case(
        "HEALTHCHECK --interval=5s --start-period=10s --start-interval=1s --timeout=0s CMD true",
        "echo hi",
        "hi",
    ),
    "dockerignore-reinclude": Case(
        "COPY . /app",
        "cd /app; find . -type f",
        "./pkg/m.py",
        {".dockerignore": "*\n!**/*.py\n", **empty("pkg/m.py", "pkg/notes.md")},
    ),
    "dockerignore-forms": Case(
        "COPY . /app\nCOPY d/ /d\nRUN --mount=target=/m cd /m && find d *.md ! -type d > /seen",
        f"cd /app; {LIST}; cd /d; {LIST}; sort /seen | xargs",
        "./a.txt ./d/keep/k ./keep.md ./sub/x.md ./visible\n./keep/k\nd/keep/k keep.md",
        {
            ".dockerignore": "\ufeff.*\r\n# c\r\n *.md \n! keep.md\n/d/\n!d/*/k\n**/secret\n"
            "./Dockerfile\nsub/../[xy]?\n**.log",
            ".containerignore": "visible",
            **empty("x.md", "keep.md", "sub/x.md", "d/gone", "d/keep/k", "d/keep/gone", "visible"),
            **empty("secret", "sub/secret/f", "x1", "sub/a.log"),
        },
        is_slow=False,
    ),
    "dockerignore-of-the-file": Case(
        "COPY *.txt /app/",
        "ls /app",
        "a.txt",
        {".dockerignore": "a.txt", "Dockerfile.dockerignore": "b.txt", "b.txt": ""},
    ),
    "copy-glob-none": Case("COPY a.txt optional* /app/\nCOPY nothing* /app/", "ls /app", "a.txt"),
    "copy-forms": Case(
        """COPY --chown=agent d /one
COPY ["odd/*", "link", "/two/"]
COPY ../a.txt /three
COPY odd/same a.txt /tmp
COPY --chmod=700 */same d/su /four/
COPY ["odd/it?s a *.txt", "/five/a b"]""",
        "stat -c %n:%u:%a:%F /one /one/* /two/* /tmp/a.txt /three /four/* /five/*; cat /four/same",
        """/one:1000:755:directory
/one/l:1000:777:symbolic link
/one/same:1000:600:regular file
/one/su:1000:4755:regular file
/two/[id].js:0:644:regular file
/two/it's a é.txt:0:644:regular file
/two/link:0:644:regular file
/two/same:0:644:regular file
/tmp/a.txt:0:644:regular file
/three:0:644:regular file
/four/same:0:700:regular file
/four/su:0:700:regular file
/five/a b:0:644:regular file
odd""",
        {
            "d/same": ("d", 0o600),
            "d/su": ("1", 0o4755),
            "d/l": Link("/nowhere"),
            "odd/[id].js": "1",
            "odd/it's a é.txt": "1",
            "odd/same": "odd",
            "link": Link("/a.txt"),
        },
    ),
    "copy-link": Case("COPY --link a.txt /a.txt", "cat /a.txt", "hi"),
    "copy-link-onto-folders": Case(
        "RUN mkdir -m 700 /real /own && ln -s real /l\n"
        "COPY --link a.txt /l/\nCOPY --link --chown=5:6 a.txt /own/",
        "stat -c %n:%u:%a:%F /l /own /own/a.txt; ls /real",
        "/l:0:777:symbolic link\n/own:0:700:directory\n/own/a.txt:5:644:regular file\na.txt",
    ),
    "copy-parents": Case(
        "COPY --parents x/a.txt /app/\nCOPY --parents x/./**/*.py /b/",
        f"cat /app/x/a.txt; cd /b; {LIST}",
        "hi\n./y/m.py",
        {"x/a.txt": "hi\n", "x/y/m.py": ""},
        unconfirmed=True,
    ),
    "copy-exclude": Case(
        "COPY --exclude=*.md --exclude=sub/b x /app",
        f"cd /app; {LIST}",
        "./a ./sub/a.md",
        empty("x/a", "x/a.md", "x/sub/a.md", "x/sub/b"),
        unconfirmed=True,
    ),
    "copy-exclude-from": Case(
        "FROM scratch AS a\nCOPY x /x\nFROM BUSYBOX\nCOPY --from=a --exclude=*.md /x /app",
        f"cd /app; {LIST}",
        "./a ./sub/a.md",
        empty("x/a", "x/a.md", "x/sub/a.md"),
        refusal=r":4: COPY: --exclude with --from needs Podman 5\.4",
        built_from=(5, 4),
        unconfirmed=True,
    ),
    "copy-parents-from": Case(
        "FROM scratch AS a\nCOPY a.txt /x/y/\nFROM BUSYBOX\nCOPY --from=a --parents /x/./y/* /app/",
        f"cd /app; {LIST}",
        "./y/a.txt",
        refusal=r":4: COPY: --parents with --from needs Podman 5\.5",
        built_from=(5, 5),
        unconfirmed=True,
    ),
    "copy-chmod-symbolic": Case(
        "COPY --chmod=+x a.txt /a.txt",
        "stat -c %a /a.txt",
        "755",
        refusal=r":2: COPY: Podman takes only an octal --chmod\.\nWrite it like --chmod=755",
        unconfirmed=True,
    ),
    "add-archive": Case(
        "ADD p.tgz a.txt /one/\nADD p.tgz /two\nCOPY p.tgz /three/\nADD --chmod=755 p.tgz /four/",
        "stat -c %n:%u:%a /one/* /two/* /three/* /four/* | xargs",
        "/one/a.txt:0:644 /one/packed:5:640 /two/packed:5:640 /three/p.tgz:0:644"
        " /four/packed:5:640",
        {"p.tgz": archive()},
    ),
    "add-archive-chown": Case(
        "ADD --chown=7:8 p.tgz /one/",
        "stat -c %n:%u:%a /one /one/* | xargs",
        "/one:7:755 /one/packed:7:640",
        {"p.tgz": archive()},
        refusal=":2: ADD: Podman ignores --chown for the files that it unpacks",
        unconfirmed=True,
    ),
    "heredoc-copy-script": Case('COPY <<EOF /run.sh\necho "\\$1"\nEOF', "sh /run.sh hi", "hi"),
    "heredoc-copy-var": Case("ARG V=7\nCOPY <<EOF /out\nv=${V}\nEOF", "cat /out", "v=7"),
    "heredoc-space": Case(
        "RUN cat > /out << 'EOF'\nhello\nEOF", "cat /out", "hello", unconfirmed=True
    ),
    "heredoc-forms": Case(
        """ARG V=7
COPY <<-A a.txt <<"B" /d/
\tit's "$V" '$V' \\\\ \\n
\tA
$V \\$

# kept
B
RUN echo $((1<<2)) '<<X' > /d/C
USER agent
RUN <<1.sh
#!/bin/sh -e
echo $0 $V > /tmp/D
1.sh
RUN cat <<A > /tmp/E && cat <<'B' >> /tmp/E
$V
A
$V
B""",
        "cat /d/* /tmp/D /tmp/E; stat -c %a /d/A",
        "it's \"7\" '7' \\ n\n$V \\$\n\n# kept\n4 <<X\nhi\n/dev/pipes/1.sh 7\n7\n$V\n644",
        is_slow=False,
    ),
    "shift": Case("RUN echo $((1 << 2)) > /out", "cat /out", "4"),
    "heredoc-space-with-no-end": Case(
        "RUN tee /out << EOF\nENV A=1", "wc -c < /out; echo $A", "0\n1"
    ),
    "heredoc-long": Case(
        f"RUN cat <<'E' > /out\n{LINES}E\nRUN echo after > /after",
        "wc -c < /out; cat /after",
        f"{len(LINES)}\nafter",
        is_slow=False,
    ),
    "longer-than-docker-takes": Case(
        f"RUN <<E\n{LINES * 30}echo {'y' * 70_000} > /out\nE\n# {'z' * 70_000}\n"
        f'ENV LONG="{"a #" * 30_000}"\nRUN echo after > /after',
        "wc -c < /out; echo ${#LONG}; cat /after",
        "70001\n90000\nafter",
        unconfirmed=True,
    ),
    "mount-bind": Case(
        "WORKDIR /app\nRUN --mount=type=bind,source=a.txt,target=a.txt cp a.txt /out",
        "cat /out; ls /app",
        "hi",
    ),
    "mount-forms": Case(
        """FROM BUSYBOX AS a
RUN echo staged > /f
FROM BUSYBOX
RUN --mount=type=cache,dst=/c,sharing=private --mount=from=a,src=/f,dst=/f cp /f /c/f
RUN --mount=type=cache,target=/c --mount=type=tmpfs,target=/t,size=1MB cp /c/f /t/f; cp /t/f /out
RUN --mount=type=secret,target=/s/tok,required --mount=type=secret,id=no --mount=type=ssh \\
    cat /s/tok >> /out
WORKDIR /src
RUN --mount=target=.,rw echo changed > a.txt
COPY a.txt /after""",
        "cat /out /after; ls -d /c /f /t /src 2>/dev/null; ls /src",
        "staged\nhi\nhi\n/src",
    ),
    "mount-over-files": Case(
        "RUN mkdir /c; echo kept > /c/f\n"
        "RUN --mount=type=cache,id=new,dst=/c --mount=type=tmpfs,dst=/etc/../tmp ls /c > /out",
        "cat /c/f /out; stat -c %a /tmp",
        "kept\n1777",
        refusal=":3: RUN: --mount over a path that the image already has needs Podman 5",
        built_from=(4, 6),
        is_slow=False,
    ),
    "mount-tmpfs-hides": Case(
        "RUN mkdir /c; touch /c/f\nRUN --mount=type=tmpfs,target=/c ls /c > /out",
        "wc -c < /out",
        "0",
        refusal=":3: RUN: --mount over a path",
        built_from=(4, 6),
    ),
    "mount-a-stage-writable": Case(
        "FROM BUSYBOX AS a\nRUN mkdir /d; echo 1 > /d/f\nFROM BUSYBOX\n"
        "RUN --mount=from=a,source=/d,target=/d,rw echo 2 > /d/f\nCOPY --from=a /d/f /out",
        "cat /out",
        "1",
        refusal=r":4: RUN: a writable --mount of a stage or an image needs Podman 5\.4",
        built_from=(5, 4),
    ),
    "mount-secret-env": Case(
        "RUN --mount=type=secret,id=tok,env=TOK echo $TOK > /out",
        "cat /out",
        "hi",
        refusal=r":2: RUN: Podman cannot put a secret in a variable.*\nRemove `env`",
        unconfirmed=True,
    ),
    "run-network-none": Case(
        "RUN --network=none echo hi > /out",
        "cat /out",
        "hi",
        refusal=r":2: RUN: --network=none needs Podman 5.*\nInstall Podman 5",
        built_from=(4, 8),
    ),
    "dockerenv": Case("", "test -f /.dockerenv && echo yes", "yes"),
    "root-groups": Case("RUN echo dev:x:77:root >> /etc/group", "id -G", "0 77"),
}
