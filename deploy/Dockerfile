# Build it from the checkout's root: docker build -f deploy/Dockerfile -t tritone .
FROM nvcr.io/nvidia/tritonserver:26.10-py3

ARG EXTRA=tensorrt
RUN --mount=type=bind,target=/src /src/deploy/install.sh /opt/tritone "$EXTRA"
RUN useradd --uid 10001 --no-create-home --home-dir /cache tritone && install --directory --owner tritone /cache

USER 10001
ENV HOME=/cache PATH=/opt/tritone/bin:$PATH
VOLUME /cache
EXPOSE 8000 8001 8002 8080

# The start period is long because the first start downloads the model and compiles its engines.
HEALTHCHECK --start-period=60m --interval=30s --timeout=30s CMD ["/opt/tritone/bin/health.sh"]
ENTRYPOINT ["/opt/tritone/bin/start.sh"]
