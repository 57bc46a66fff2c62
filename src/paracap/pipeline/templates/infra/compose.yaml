# Shared servers for the workspace around this folder. Fill in .env as env.example says, and then:
#
#   docker compose up --detach --build
#
# MLflow is on port 5000, Prefect on 4200, the service on 8000 and S3 on 8333. MLflow's and Prefect's user is admin.

name: paracap-${PARACAP_STACK:?Set it in .env to a name that no other workspace on this machine has}

x-paracap: &paracap
  build:
    context: .
    target: cpu
    additional_contexts:
      paracap: ${PARACAP_SOURCE:?Set it in .env to a clone of paracap}
  restart: unless-stopped
  init: true

x-s3: &s3
  AWS_ACCESS_KEY_ID: paracap
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?Set it in .env}
  AWS_ENDPOINT_URL: http://storage:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-mlflow: &mlflow
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: admin
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?Set it in .env}

x-prefect: &prefect
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?Set it in .env}

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 5s
  start_period: 2m

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: paracap
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
      POSTGRES_DB: mlflow
    configs:
      - source: databases
        target: /docker-entrypoint-initdb.d/databases.sql
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --host=127.0.0.1, --username=paracap]

  storage:
    build:
      dockerfile_inline: |
        FROM chrislusf/seaweedfs:4.18
        RUN apk add --no-cache socat
    restart: unless-stopped
    init: true
    # Its other ports ask for no key, and one of them, which can add users, listens wherever S3 does. Any user of a
    # Linux host can reach a container's ports, so all stay on the container's loopback and only S3's is passed on.
    entrypoint:
      - sh
      - -c
      - su-exec seaweed socat TCP-LISTEN:8333,fork,reuseaddr,backlog=256 TCP:127.0.0.1:8334 & exec /entrypoint.sh "$$@"
      - sh
    command: server -s3 -dir=/data -ip=127.0.0.1 -s3.port=8334 -s3.port.iceberg=0 -volume.max=0
    environment: *s3
    ports:
      - ${PARACAP_BIND:-127.0.0.1}:8333:8333
    volumes:
      - storage:/data

  bucket:
    <<: *paracap
    restart: "no"
    command:
      - python
      - -c
      - |
        import boto3, botocore.config
        s3 = boto3.client("s3", config=botocore.config.Config(retries={"mode": "standard", "max_attempts": 20}))
        if "paracap" not in [bucket["Name"] for bucket in s3.list_buckets().get("Buckets", [])]:
            s3.create_bucket(Bucket="paracap")
    environment: *s3
    depends_on: [storage]

  mlflow:
    <<: *paracap
    command:
      - mlflow
      - server
      # MLflow's basic-auth app, closed to pages on other ports of localhost, which MLflow itself trusts.
      - --app-name=paracap-basic-auth
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --backend-store-uri=postgresql+psycopg://paracap@postgres/mlflow
      - --artifacts-destination=s3://paracap/mlflow
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*,${PARACAP_HOST:-localhost},${PARACAP_HOST:-localhost}:*
      - --cors-allowed-origins=https://${PARACAP_HOST:-localhost},http://${PARACAP_HOST:-localhost}:5000
    environment:
      <<: *s3
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?Set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SESSION_KEY:?Set it in .env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports:
      - ${PARACAP_BIND:-127.0.0.1}:5000:5000
    volumes:
      - accounts:/home/paracap
    depends_on:
      postgres: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:5000/health')"]

  prefect:
    <<: *paracap
    # Its UI sends the password from its own origin's storage, so no other page can use the login.
    command: uvicorn --factory paracap.flows.server:create_app --host=0.0.0.0 --port=4200 --no-access-log
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://paracap@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?Set it in .env}
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /home/paracap/ui
    ports:
      - ${PARACAP_BIND:-127.0.0.1}:4200:4200
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4200/api/health')"]

  worker: &worker
    <<: *paracap
    # It makes its pool as it starts.
    command: prefect worker start --pool=paracap --type=process --install-policy=never
    user: ${PARACAP_USER:-1000:1000}
    working_dir: /workspace
    environment:
      <<: [*s3, *mlflow, *prefect]
      PARACAP_WEBHOOK_URL: ${PARACAP_WEBHOOK_URL:-}
    # Data outside the workspace needs a line here too, with the same path on both sides.
    volumes:
      - ..:/workspace
      - worker:/home/paracap
    depends_on:
      mlflow: { condition: service_healthy }
      prefect: { condition: service_healthy }

  # The Prefect deployment. It fails until the worker has made the pool, and is then done.
  deploy:
    <<: *worker
    command: paracap deploy --pool=paracap
    restart: on-failure:10
    depends_on: [worker]

  serve:
    <<: *paracap
    command: paracap serve --host=0.0.0.0 --port=8000
    user: ${PARACAP_USER:-1000:1000}
    working_dir: /workspace
    environment:
      <<: *mlflow
      PARACAP_TOKEN: ${PARACAP_TOKEN:?Set it in .env}
      PARACAP_WEBHOOK_URL: ${PARACAP_WEBHOOK_URL:-}
    ports:
      - ${PARACAP_BIND:-127.0.0.1}:8000:8000
    volumes:
      - ../params.yaml:/workspace/params.yaml:ro
      - ../dvc.yaml:/workspace/dvc.yaml:ro
    depends_on:
      mlflow: { condition: service_healthy }

configs:
  databases:
    content: CREATE DATABASE prefect;

volumes:
  postgres:
  storage:
  accounts:
  worker:
