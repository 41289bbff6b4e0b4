FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY shared shared
COPY services services
RUN pip install --no-cache-dir -c constraints.txt hatchling \
 && python -m hatchling build -t wheel \
 && python -m venv /opt/wattshed \
 && /opt/wattshed/bin/pip install --no-cache-dir -c constraints.txt "$(echo dist/*.whl)[kubernetes,snmp]"

FROM base
COPY --from=build /opt/wattshed /opt/wattshed
RUN useradd --uid 10001 --user-group --create-home wattshed \
 && install -d -o wattshed -g wattshed /var/lib/wattshed
ENV PATH=/opt/wattshed/bin:$PATH
USER 10001:10001
WORKDIR /home/wattshed
CMD ["wattshed", "--help"]
