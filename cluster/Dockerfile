# From the root of the checkout:  docker build --file cluster/Dockerfile --tag allot:0.1.0 .
FROM rust:1.95-bookworm AS build
# Debian drops old versions, so a pinned one would soon not install.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends libclang-dev
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package allot --package allot-envoy

FROM debian:bookworm-slim
RUN install --directory --owner 10001 --group 10001 --mode 700 /var/lib/allot
COPY --from=build /src/target/release/allot /usr/local/bin/
# For an Envoy image to copy.
COPY --from=build /src/target/release/liballot_envoy.so /usr/local/lib/
USER 10001:10001
EXPOSE 7400 7401
ENTRYPOINT ["allot"]
CMD ["serve", "--config", "/etc/allot/node.yaml"]
