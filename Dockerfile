# bide's server. From the root of the checkout:
#   docker build -t IMAGE .
# Without Flyte's connector, `--build-arg EXTRAS=` gives a much smaller image.
FROM python:3.12-slim AS build
ARG EXTRAS=flyte
WORKDIR /src
COPY pyproject.toml README.md requirements.lock ./
COPY core core
COPY adapters adapters
# The lock also has the tools for development, so it only decides the versions.
RUN grep -o '^[a-z0-9][^\\]*' requirements.lock > constraints.txt \
 && python -m venv --without-pip /opt/bide \
 && python -m pip --python /opt/bide/bin/python install --no-cache-dir \
      --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.12-slim
COPY --from=build /opt/bide /opt/bide
ENV PATH=/opt/bide/bin:$PATH
USER 65532:65532
ENTRYPOINT ["bide"]
