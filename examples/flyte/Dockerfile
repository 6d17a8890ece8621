# A task image with bide in it. From the root of bide's checkout:
#   docker build -f examples/flyte/Dockerfile -t IMAGE .
FROM python:3.12-slim
COPY pyproject.toml README.md /bide/
COPY core /bide/core
COPY adapters /bide/adapters
RUN pip install --no-cache-dir "/bide[flyte]"
WORKDIR /root
