# A server with PostgreSQL, and a backup each night. See "Docker Compose" in docs/serving.md.
name: firebrick

services:
  firebrick:
    build: ..
    restart: unless-stopped
    stop_grace_period: 60s
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      FIREBRICK_CONFIG: /etc/firebrick/firebrick.toml
      FIREBRICK_PROJECT: ${PROJECT:?set it to the id of your project}
      FIREBRICK_STORAGE: postgresql://firebrick@postgres/firebrick
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password of your choice}
    configs:
      - source: settings
        target: /etc/firebrick/firebrick.toml
    volumes:
      - files:/var/lib/firebrick
    ports:
      - 127.0.0.1:8080:8080  # there is no TLS yet, so only this machine may connect
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s
      start_period: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: firebrick
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password of your choice}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP, since the socket also answers while the image is still making the database.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, firebrick]
      interval: 2s
      retries: 30

configs:
  settings:
    content: |
      [backup]
      target = "/var/lib/firebrick/backups"

volumes:
  files:
  postgres:
