# Sets every honoured key. test_keys.py takes each away in turn, and expects another result.
include:
  - path: [part.yaml]
    env_file: [other.env]
    project_directory: elsewhere
x-inspect_docker_sandbox:
  project_prefix: mine
  unsafe_allow_writable_host_mounts: true
services:
  agent:
    x-default: true
    x-local: true
    image: agent:1
    annotations: {a: b}
    cap_add: [NET_ADMIN]
    cap_drop: [MKNOD]
    cgroup: host
    command: sleep infinity
    configs:
      - {source: inline, target: /etc/inline, uid: "1", gid: "2", mode: 0440}
      - on_disk
      - from_variable
    cpu_period: 100000
    cpu_quota: 50000
    cpu_shares: 512
    cpus: 1.5
    cpuset: 0-1
    depends_on:
      built: {condition: service_healthy, required: false}
    device_cgroup_rules: ["c 1:3 mr"]
    devices: [{source: /dev/fuse, target: /dev/other, permissions: r}]
    dns: 10.0.0.53
    dns_opt: [use-vc]
    dns_search: example.test
    entrypoint: []
    env_file:
      - {path: other.env, format: raw}
      - {path: absent.env, required: false}
    environment: {LEVEL: 3, NOT_SET_ANYWHERE: null}
    extra_hosts: ["host.test=host-gateway"]
    gpus:
      - {driver: amd, count: 2, capabilities: [gpu]}
      - {device_ids: ["1"]}
    group_add: [mail, 44]
    healthcheck:
      test: "true"
      interval: 1m30s
      retries: 2
      start_interval: 100ms
      start_period: 5s
      timeout: 2s
    hostname: box
    init: true
    ipc: shareable
    label_file: other.env
    labels: [role=agent]
    links: ["built:database"]
    mac_address: 02:42:ac:11:00:02
    mem_limit: 1g
    mem_reservation: 512m
    mem_swappiness: 10
    memswap_limit: 2g
    networks:
      default:
      outside: {priority: 1}
      private:
        aliases: [me]
        ipv4_address: 10.5.0.9
        ipv6_address: fd00::9
        mac_address: 02:42:ac:11:00:03
    oom_score_adj: 100
    pid: host
    pids_limit: 100
    platform: linux/amd64
    ports: [{target: 53, published: 5353, host_ip: 127.0.0.1, protocol: udp}]
    privileged: true
    read_only: true
    restart: on-failure:2
    runtime: runc
    secrets:
      - {source: from_variable, target: key, uid: "1", gid: "2", mode: 0400}
      - on_disk
    security_opt: [seccomp=profile.json]
    shm_size: 64m
    stdin_open: true
    stop_grace_period: 1s
    stop_signal: SIGINT
    storage_opt: {size: 20G}
    sysctls: {net.core.somaxconn: 1024}
    tmpfs: /run:size=1m
    tty: true
    ulimits: {nofile: {soft: 10, hard: 20}}
    user: 1000:1000
    userns_mode: host
    uts: host
    volumes:
      - type: bind
        source: data
        target: /data
        read_only: true
        bind: {create_host_path: false, propagation: rslave, selinux: z}
      - {type: volume, source: own, target: /own, volume: {nocopy: true}}
      - {type: tmpfs, target: /scratch, tmpfs: {size: 1k, mode: 01777}}
      - kept:/kept
    volumes_from: ["built:ro"]
    working_dir: /work
  built:
    pull_policy: build
    healthcheck: {disable: true}
    build:
      context: app
      dockerfile: ../Other.Dockerfile
      additional_contexts: {more: ./more}
      args: [VERSION=1]
      extra_hosts: {mirror: 10.0.0.2}
      labels: {a: b}
      network: none
      no_cache: true
      platforms: [linux/arm64]
      pull: true
      secrets: [{source: from_variable, target: id, uid: "1", gid: "2", mode: 0400}]
      shm_size: 1m
      tags: ["built:2"]
      target: last
    deploy:
      resources:
        limits: {cpus: "0.5", memory: 64m, pids: 9}
        reservations:
          memory: 32m
          devices:
            - {driver: amd, count: 1, capabilities: [gpu]}
            - {driver: cdi, device_ids: [vendor.test/card=0], capabilities: [card]}
      restart_policy: {condition: on-failure, max_attempts: 3}
  offline:
    extends: {file: part.yaml, service: included}
    network_mode: none
    build: {dockerfile_inline: FROM scratch, no_cache_filter: last}
  off:
    image: debugger
    profiles: [debug]
networks:
  outside: {external: true, name: made-before}
  private:
    internal: true
    enable_ipv6: true
    driver_opts: {mtu: 1400}
    labels: {a: b}
    ipam:
      config:
        - {subnet: 10.5.0.0/24, gateway: 10.5.0.1, ip_range: 10.5.0.128/25}
        - {subnet: "fd00::/64"}
volumes:
  own: {labels: {a: b}, driver_opts: {o: bind, type: none, device: ./disk}}
  kept: {external: true, name: made-before}
secrets:
  on_disk: {file: other.env}
  from_variable: {environment: TOKEN}
configs:
  inline: {content: hello}
  on_disk: {file: other.env}
  from_variable: {environment: TOKEN}
