# Roost with PostgreSQL. See docs/operate/deployment.md.
name: roost

services:
  roost:
    build:
      context: ..
      dockerfile: Containerfile
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
    ports:
      - 127.0.0.1:3000:3000
    env_file: .env
    environment:
      DATABASE_URL: postgresql://roost:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/roost
    volumes:
      - state:/var/lib/roost
      # The folder, since a mount of the file alone would miss an editor's replacement of it.
      - ./config:/etc/roost:ro
    # For bubblewrap in place of Landlock, at the price that docs/operate/deployment.md names:
    # security_opt: [seccomp=unconfined, systempaths=unconfined, apparmor=unconfined]
    # Roost needs up to 20 seconds to stop.
    stop_grace_period: 30s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: roost
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, where the temporary server of the first start does not listen.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=roost]
      interval: 5s

volumes:
  state:
  database:
