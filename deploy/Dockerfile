# From the top of the repository: docker build -f deploy/Dockerfile -t ebprof .

FROM rust:1.95-slim-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock build.rs ./
COPY benches benches
COPY ebpf ebpf
COPY src src
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/release/ebprof /usr/local/bin/
# The queue of windows that are not yet delivered is kept there.
VOLUME /var/lib/ebprof
# The user stays root, because container runtimes give no other user effective capabilities.
ENTRYPOINT ["ebprof"]
CMD ["agent"]
