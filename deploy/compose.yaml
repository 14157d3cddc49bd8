# docs/how-to/deploy.md explains this file. Copy env.example to .env first.
name: machine

x-store: &store
  MACHINE_DATABASE_URL: postgresql://machine:${POSTGRES_PASSWORD:?set it in .env}@postgres/machine
  MACHINE_BROKER_URL: &broker redis://:${REDIS_PASSWORD:?set it in .env}@redis/0

x-keys: &keys
  TINKER_API_KEY: ${TINKER_API_KEY:-}
  OPENROUTER_API_KEY: ${OPENROUTER_API_KEY:-}
  OPENAI_API_KEY: ${OPENAI_API_KEY:-}
  ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
  AZURE_OPENAI_API_KEY: ${AZURE_OPENAI_API_KEY:-}
  AZURE_OPENAI_ENDPOINT: ${AZURE_OPENAI_ENDPOINT:-}
  AWS_BEARER_TOKEN_BEDROCK: ${AWS_BEARER_TOKEN_BEDROCK:-}
  AWS_REGION: ${AWS_REGION:-}
  GOOGLE_CLOUD_PROJECT: ${GOOGLE_CLOUD_PROJECT:-}
  GOOGLE_CLOUD_LOCATION: ${GOOGLE_CLOUD_LOCATION:-}
  GEMINI_API_KEY: ${GEMINI_API_KEY:-}
  DEEPSEEK_API_KEY: ${DEEPSEEK_API_KEY:-}
  XAI_API_KEY: ${XAI_API_KEY:-}
  MISTRAL_API_KEY: ${MISTRAL_API_KEY:-}
  GROQ_API_KEY: ${GROQ_API_KEY:-}
  TOGETHER_API_KEY: ${TOGETHER_API_KEY:-}
  AI_GATEWAY_API_KEY: ${AI_GATEWAY_API_KEY:-}
  TYPESAFE_API_KEY: ${TYPESAFE_API_KEY:-}

x-machine: &machine
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true  # reaps what sandboxes leave
  restart: unless-stopped
  stop_grace_period: 11m  # a draining worker waits for its calls, which time out after ten minutes
  environment:
    <<: [*store, *keys]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: machine
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [store:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=machine]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]

  api:
    <<: *machine
    command: [machine, serve, --host, 0.0.0.0, --port, "8420", --flower-url, "${MACHINE_FLOWER_URL:-http://127.0.0.1:5555}"]
    ports: [127.0.0.1:8420:8420]
    volumes: [./machine.toml:/home/machine/machine.toml:ro]

  worker-model:
    <<: *machine
    command: [machine, worker, --queues, model]

  worker-sandbox:
    <<: *machine
    command: [machine, worker, --queues, sandbox]
    # For podman and bubblewrap. This worker is as good as root on its host.
    user: root
    privileged: true
    cgroup: host
    tmpfs: [/run]  # From this, podman learns that no container survived a restart.
    volumes: [images:/var/lib/containers, environments:/var/cache/machine]
    environment:
      <<: [*store, *keys]
      MACHINE_ENV_CACHE: /var/cache/machine
      MACHINE_ENV_ALLOW_NETWORK: ${MACHINE_ENV_ALLOW_NETWORK:-}

  worker-train:
    <<: *machine
    command: [machine, worker, --queues, train]

  worker-control:
    <<: *machine
    command: [machine, worker, --queues, control]

  flower:
    <<: *machine
    command: [machine, flower, --host, 0.0.0.0, --port, "5555"]
    ports: [127.0.0.1:5555:5555]
    environment:
      MACHINE_BROKER_URL: *broker
      MACHINE_FLOWER_PASSWORD: ${MACHINE_FLOWER_PASSWORD:?set it in .env}

volumes:
  store:
  images:
  environments:
