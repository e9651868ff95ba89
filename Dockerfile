# The full image has a C compiler, for the compiled modules.
FROM python:3.13 AS build
COPY pyproject.toml hatch_build.py README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/firebrick && /opt/firebrick/bin/pip install --no-cache-dir "/source[postgres,mongodb,s3,parquet]"

FROM python:3.13-slim AS server
COPY --from=build /opt/firebrick /opt/firebrick
RUN useradd --system --uid 10001 firebrick && install -d -m 0700 -o firebrick /var/lib/firebrick
USER 10001
WORKDIR /var/lib/firebrick
VOLUME /var/lib/firebrick
ENV PATH=/opt/firebrick/bin:$PATH FIREBRICK_HOST=0.0.0.0
EXPOSE 8080
ENTRYPOINT ["firebrick"]
CMD ["serve"]

# `--target gcloud` stands in for an image of Google's emulator.
FROM server AS gcloud
COPY deploy/gcloud /opt/firebrick/bin/
ENTRYPOINT []
CMD ["gcloud", "emulators", "firestore", "start"]

FROM server
