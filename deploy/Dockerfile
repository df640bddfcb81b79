# From the repository's root: docker build -f deploy/Dockerfile -t morhub .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package morhub \
    && strip target/release/morhub \
    && mkdir -p /state/morhub

# glibc, libgcc and CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /src/target/release/morhub /usr/local/bin/morhub
# /var/lib/morhub, so that a volume mounted there for a SQLite store belongs to the user.
COPY --from=build --chown=65532:65532 /state/ /var/lib/
# Where morhub.toml is mounted.
WORKDIR /etc/morhub
USER 65532:65532
EXPOSE 8750
ENTRYPOINT ["/usr/local/bin/morhub"]
CMD ["run"]
