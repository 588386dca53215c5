FROM python:3.13-slim

ENV PATH=/opt/handoff/bin:$PATH
WORKDIR /opt/src
# The pins include every extra. They come first, so that a change of code reuses their layer.
COPY requirements.txt ./
RUN python3 -m venv /opt/handoff \
    && pip install --no-cache-dir --only-binary :all: -r requirements.txt
COPY pyproject.toml README.md ./
COPY storage storage
COPY handoff handoff
RUN pip install --no-cache-dir --no-deps . \
    && install -d -m 700 -o 10001 -g 10001 /data

USER 10001:10001
WORKDIR /data
VOLUME /data
ENV HANDOFF_DATA_DIR=/data HANDOFF_BIND=0.0.0.0:8080
EXPOSE 8080

# The image has no curl, and http.client takes no notice of proxy settings.
HEALTHCHECK --interval=15s --timeout=10s --start-period=15s CMD ["python3", "-c", "\
import http.client, os, sys; \
c = http.client.HTTPConnection('127.0.0.1', int(os.environ['HANDOFF_BIND'].split(':')[-1])); \
c.request('GET', '/healthz'); \
sys.exit(c.getresponse().status != 200)"]

# No shell in between, so SIGTERM reaches the server and sends in flight can finish.
CMD ["handoff", "serve"]
