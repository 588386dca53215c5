# Turns compose.yaml into two replicas on PostgreSQL. See docs/postgres.md. In .env:
#
#   COMPOSE_FILE=compose.yaml:compose.postgres.yaml
#   POSTGRES_PASSWORD=...
#   HANDOFF_API_KEY=...
#
# n8n still calls http://handoff:8080, which resolves to both. A reverse proxy has 8080 and 8081.

services:
  handoff:
    deploy:
      replicas: 2
    environment:
      HANDOFF_DATABASE_URL: postgresql://handoff@postgres/handoff
      HANDOFF_API_KEY: ${HANDOFF_API_KEY:?every replica needs the same key}
      # Outside the URL, so that any character will do.
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    ports: !override
      - "${PUBLISH_ON:-127.0.0.1}:8080-8081:8080"
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: handoff
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which is closed while the image sets up a new database.
      test: ["CMD", "pg_isready", "-q", "-h", "127.0.0.1", "-U", "handoff"]
      interval: 2s
      retries: 30

volumes:
  postgres:
