# Handoff beside n8n, whose workflows reach it at http://handoff:8080.
#
#   docker compose up -d
#   docker compose exec handoff cat /data/api_key
#   docker compose exec handoff handoff doctor
#
# Settings go in a .env file beside this one. Both ports are on loopback, for a reverse proxy
# with HTTPS; PUBLISH_ON=0.0.0.0 opens them to the network.

services:
  handoff:
    build: .
    restart: unless-stopped
    env_file:
      - path: .env
        required: false
    environment:
      # These win over .env: a store outside the volume would vanish with the container.
      HANDOFF_DATA_DIR: /data
      HANDOFF_BIND: 0.0.0.0:8080
    ports:
      - "${PUBLISH_ON:-127.0.0.1}:8080:8080"
    volumes:
      - handoff:/data
    # Enough for sends in flight at any HANDOFF_SEND_TIMEOUT. With none, it stops at once.
    stop_grace_period: 260s

  n8n:
    image: docker.n8n.io/n8nio/n8n:2.41.1
    restart: unless-stopped
    environment:
      # Taken from .env if they are there. WEBHOOK_URL is n8n's public address.
      - WEBHOOK_URL
      - GENERIC_TIMEZONE
    ports:
      - "${PUBLISH_ON:-127.0.0.1}:5678:5678"
    volumes:
      - n8n:/home/node/.n8n
    depends_on:
      handoff:
        condition: service_healthy

volumes:
  handoff:
  n8n:
