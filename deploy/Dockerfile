# From the project's root: docker build -f deploy/Dockerfile -t moorage:0.1.0 .
FROM python:3.11-bookworm AS build
WORKDIR /source
COPY pyproject.toml meson.build meson.options constraints.txt README.md LICENSE ./
COPY examples examples
COPY src src
RUN python -m venv /opt/moorage \
    && /opt/moorage/bin/pip install --no-cache-dir --constraint constraints.txt '.[kubernetes]'

FROM python:3.11-slim-bookworm
COPY --from=build /opt/moorage /opt/moorage
USER 65532:65532
ENTRYPOINT ["/opt/moorage/bin/moorage"]
CMD ["serve", "--on", "kubernetes"]
