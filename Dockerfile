FROM python:3.14-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/venv && \
    python -m pip --python /opt/venv install --no-cache-dir --no-compile \
        --requirement requirements/daemon.txt .
# Remove what is never loaded: the libraries' own tests.
# Then write the bytecode, which a read-only container could not.
RUN cd /opt/venv/lib/python3.*/site-packages && \
    find numba numpy -type d -name tests -prune -exec rm -r {} + && \
    python -m compileall -q -j 0 .

FROM python:3.14-slim
COPY --from=build /opt/venv /opt/venv
# 0.0.0.0 binds only the container's interfaces. The host exposes the port only if it is published.
ENV PATH=/opt/venv/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/stream-monitor \
    STREAM_MONITOR_DATABASE=/var/lib/stream-monitor/fleet.sqlite \
    STREAM_MONITOR_HOST=0.0.0.0 \
    STREAM_MONITOR_PORT=9464
RUN useradd --uid 10001 --create-home monitor && \
    install -d -o monitor $NUMBA_CACHE_DIR /var/lib/stream-monitor
USER 10001
# Compile the kernels into NUMBA_CACHE_DIR, so that a worker starts without compiling.
RUN python -c "from stream_monitor import pipeline; from stream_monitor.bundle import loader; \
from stream_monitor.divergence.aircraft import compile_divergence_kernels; \
bundles = [loader.load_bundle(name) for name in loader.list_shipped_types()]; \
[(pipeline.compile_kernels(bundle), compile_divergence_kernels(bundle)) for bundle in bundles]"
EXPOSE 9464
HEALTHCHECK --interval=15s --timeout=10s --start-period=3m CMD ["python", "-c", \
    "import http.client, os, sys; \
probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['STREAM_MONITOR_PORT'])); \
probe.request('GET', '/healthz'); sys.exit(probe.getresponse().status != 200)"]
ENTRYPOINT ["stream-monitor"]
CMD ["run"]
