# The scaled stack on one host: `docker compose up --detach`, then `docker compose logs gateway` for the first link.
# docs/deploying.md has the rest.

x-hookledger: &hookledger
  build: .
  restart: unless-stopped
  # A target's timeout can be 60 s, and its result must then be stored.
  stop_grace_period: 75s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["gateway-secrets:/secrets/gateway:ro"]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
  healthcheck: { test: [CMD, hookledger, health], interval: 10s, timeout: 6s }
  environment:
    HOOKLEDGER_LISTEN: 0.0.0.0:8080
    HOOKLEDGER_PUBLIC_URL: ${HOOKLEDGER_PUBLIC_URL:-http://localhost:8080}
    # The port is published on loopback only, so whatever comes from Docker's own networks is the host's proxy.
    HOOKLEDGER_TRUSTED_PROXIES: ${HOOKLEDGER_TRUSTED_PROXIES:-172.16.0.0/12,192.168.0.0/16}
    HOOKLEDGER_ALLOW_NETWORKS: ${HOOKLEDGER_ALLOW_NETWORKS:-}
    HOOKLEDGER_SIGN_UP: ${HOOKLEDGER_SIGN_UP:-invited}
    HOOKLEDGER_SMTP_URL: ${HOOKLEDGER_SMTP_URL:-}
    HOOKLEDGER_MAIL_FROM: ${HOOKLEDGER_MAIL_FROM:-}
    HOOKLEDGER_METRICS_TOKEN: ${HOOKLEDGER_METRICS_TOKEN:-}
    HOOKLEDGER_MASTER_KEY_FILE: /secrets/gateway/master.key
    HOOKLEDGER_REDIS_CA_FILE: /secrets/gateway/redis.crt
    DATABASE_URL_FILE: /secrets/gateway/database-url
    REDIS_URL_FILE: /secrets/gateway/redis-url

services:
  gateway:
    <<: *hookledger
    command: [serve, --roles, "ingest,web"]
    ports: ["127.0.0.1:8080:8080"]

  worker:
    <<: *hookledger
    command: [serve, --roles, worker]

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256m
    command:
      - postgres
      - --ssl=on
      - --ssl_cert_file=/secrets/postgres/tls.crt
      - --ssl_key_file=/secrets/postgres/tls.key
      - --hba_file=/secrets/postgres/pg_hba.conf
      - --max_connections=200
      - --shared_buffers=512MB
      # Commits wait while a log file is made, so enough old ones are kept for a burst to reuse.
      - --min_wal_size=2GB
      - --max_wal_size=4GB
    environment:
      POSTGRES_USER: hookledger
      POSTGRES_PASSWORD_FILE: /secrets/postgres/password
    volumes: ["postgres:/var/lib/postgresql/data", "postgres-secrets:/secrets/postgres:ro"]
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck: { test: [CMD-SHELL, "pg_isready -h localhost -p 5432 -U hookledger"], interval: 2s, retries: 30 }

  # It holds nothing that PostgreSQL does not, so it has no volume for data.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, /secrets/redis/redis.conf]
    volumes: ["redis-secrets:/secrets/redis:ro"]
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck:
      test:
        - CMD-SHELL
        - REDISCLI_AUTH=$$(cat /secrets/redis/password) redis-cli --tls --cacert /secrets/redis/tls.crt -h localhost -p 6379 ping | grep -q PONG
      interval: 2s
      retries: 30

  # Makes the master key, the passwords and the certificates, each only if it is not there. Then it exits.
  secrets:
    image: postgres:17
    network_mode: none
    volumes:
      - gateway-secrets:/secrets/gateway
      - postgres-secrets:/secrets/postgres
      - redis-secrets:/secrets/redis
    entrypoint:
      - sh
      - -euc
      - |
        umask 077
        cd /secrets/gateway/..
        keep() { [ -s "$$1" ] || { openssl rand "$$2" 32 >"$$1.new" && mv "$$1.new" "$$1"; }; }
        keep gateway/master.key -base64
        for name in postgres redis; do
          keep $$name/password -hex
          [ -s $$name/tls.crt ] || openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7300 \
            -subj /CN=$$name -addext subjectAltName=DNS:$$name,DNS:localhost -addext basicConstraints=critical,CA:false \
            -keyout $$name/tls.key -out $$name/tls.crt
          cp $$name/tls.crt gateway/$$name.crt
        done
        printf 'local all all trust\nhostssl all all all scram-sha-256\n' >postgres/pg_hba.conf
        printf '%s\n' 'port 0' 'tls-port 6379' 'tls-auth-clients no' 'save ""' 'maxmemory 256mb' \
          'tls-cert-file /secrets/redis/tls.crt' 'tls-key-file /secrets/redis/tls.key' \
          "requirepass $$(cat redis/password)" >redis/redis.conf
        verified='sslmode=verify-full&sslrootcert=/secrets/gateway/postgres.crt'
        echo "postgres://hookledger:$$(cat postgres/password)@postgres:5432/hookledger?$$verified" >gateway/database-url
        echo "rediss://:$$(cat redis/password)@redis:6379" >gateway/redis-url
        chown -R 65532 gateway
        chown -R 999 postgres redis
        sync

volumes:
  postgres:
  gateway-secrets:
  postgres-secrets:
  redis-secrets:
