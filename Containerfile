# Debian 12 with a Node for projects' commands. Coding agents run on Roost's own.
# See docs/operate/deployment.md.
ARG BASE=node:24-bookworm-slim

FROM ${BASE} AS system
# The sandbox is Landlock with a container's defaults, and bubblewrap where namespaces are allowed.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
    bubblewrap ca-certificates curl git python3 python3-venv ripgrep tini \
 && rm -rf /var/lib/apt/lists/*

FROM system AS build
ARG EXTRAS=a2a,otel,postgres,slack,telegram
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN python3 -m venv /opt/roost \
 && /opt/roost/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[${EXTRAS}]" \
 && echo "${EXTRAS}" > /opt/roost/image-extras

FROM system
COPY --from=build /opt/roost /opt/roost
RUN ln -s /opt/roost/bin/roost /usr/local/bin/roost \
 && useradd --uid 10001 --create-home roost \
 && install -d -o roost -g roost -m 700 /var/lib/roost
USER 10001:10001
ENV ROOST_HOME=/var/lib/roost
VOLUME /var/lib/roost
# Where agents.yaml is looked for.
WORKDIR /etc/roost
RUN roost trust
EXPOSE 3000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:3000/ready"]
# tini reaps what agents' commands leave behind.
ENTRYPOINT ["tini", "--", "roost"]
CMD ["serve", "--host", "0.0.0.0", "--port", "3000"]
