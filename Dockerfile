FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY migration migration
COPY server server
COPY static static
COPY templates templates
# Cargo reads the whole manifest, which names the tests and an example.
COPY tests tests
COPY docs/handlers docs/handlers
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo build --locked --release --bin hookledger

FROM debian:bookworm-slim
COPY --from=build /src/target/release/hookledger /usr/local/bin/hookledger
RUN install -d -o 65532 -g 65532 -m 700 /data
USER 65532:65532
ENV HOOKLEDGER_LISTEN=0.0.0.0:8080 HOOKLEDGER_DATA_DIR=/data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=6s CMD ["hookledger", "health"]
ENTRYPOINT ["hookledger"]
