FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin watchword

# No PostgreSQL here: give the container a DATABASE_URL.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home watchword \
    && install -d -o watchword /var/lib/watchword
COPY --from=build /src/target/release/watchword /usr/local/bin/watchword
USER watchword
ENV WATCHWORD_LISTEN=0.0.0.0:7878
# Stored secrets are encrypted under WATCHWORD_KEY or WATCHWORD_TOKEN. With neither, a key is made
# here, but only on a volume of yours: an anonymous one would go with the container.
ENV WATCHWORD_DATA_DIR=/var/lib/watchword WATCHWORD_DATA_NEEDS_VOLUME=1
EXPOSE 7878
HEALTHCHECK --interval=5s --timeout=4s --start-period=20s \
    CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7878/readyz"]
ENTRYPOINT ["watchword"]
CMD ["serve"]
