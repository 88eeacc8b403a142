# The first two are what most tasks have. The others take away and add what a task can.
services:
  default:
    image: ${PROBE_IMAGE}
    environment: {PEER: peer, HOST_ADDRESS: "${HOST_ADDRESS}", HOST_PORT: "${HOST_PORT}"}
    extra_hosts: ["gateway:host-gateway"]
    depends_on: [peer]
  peer:
    image: ${PROBE_IMAGE}
    user: agent
    group_add: ["44", audio]
    init: true
    networks: {default: {aliases: [nickname]}}
  confined:
    image: ${PROBE_IMAGE}
    network_mode: none
    cap_drop: [ALL]
    group_add: ["44"]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 256m
    mem_reservation: 64m
    cpus: 0.9
    pids_limit: 100
    volumes: ["./compose.yaml:/bound:ro"]
    ulimits: {nofile: {soft: 500, hard: 1000}}
  locked:
    image: ${PROBE_IMAGE}
    network_mode: none
    user: "4321:4321"
    hostname: safe
    environment: {HOME: /elsewhere}
    cap_add: [SYS_ADMIN, SYS_PTRACE, SYS_NICE]
    devices: [/dev/fuse]
    read_only: true
    shm_size: 16m
    tmpfs: [/tmp]
    volumes: ["data:/data"]
volumes: {data: {}}
