# Envoy's stock ratelimit filter, calling two Allot sidecars. It fits `allot dev` with
# cluster/rules/directory.yaml, and proxies port 10000 to a service on port 8080:
#
#   envoy -c cluster/envoy/sidecar.yaml
#
# docs/envoy-sidecar.md explains each setting.

admin:
  address: {socket_address: {address: 127.0.0.1, port_value: 9901}}

static_resources:
  listeners:
    - name: front
      address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: front
                # Without this, `remote_address` is whatever the client wrote in x-forwarded-for.
                use_remote_address: true
                # The route decides which service's rules apply, so each path must lead to one route.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        # For a service with `on_outage: closed` rules: this route uses the filter that fails closed.
                        - match: {prefix: /login, case_sensitive: false}
                          route: {cluster: service}
                          typed_per_filter_config:
                            allot_closed:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions:
                                    - request_headers: {header_name: ":method", descriptor_key: allot.method}
                                    - request_headers: {header_name: ":path", descriptor_key: allot.path}
                                    - generic_key: {descriptor_key: allot.content_type, descriptor_value: none}
                                    - request_headers: {header_name: content-type, descriptor_key: allot.content_type, skip_if_absent: true}
                                    - request_headers: {header_name: x-user, descriptor_key: user, skip_if_absent: true}
                                    - generic_key: {descriptor_key: ip, descriptor_value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
                        - match: {prefix: /}
                          route: {cluster: service}
                          typed_per_filter_config:
                            allot_open:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                # Without skip_if_absent, a missing header drops the descriptor, and every limit with it.
                                - actions:
                                    - request_headers: {header_name: ":method", descriptor_key: allot.method}
                                    - request_headers: {header_name: ":path", descriptor_key: allot.path}
                                    - generic_key: {descriptor_key: allot.content_type, descriptor_value: none}
                                    - request_headers: {header_name: content-type, descriptor_key: allot.content_type, skip_if_absent: true}
                                    - request_headers: {header_name: x-tenant, descriptor_key: tenant, skip_if_absent: true}
                                    - request_headers: {header_name: x-caller, descriptor_key: caller, skip_if_absent: true}
                http_filters:
                  # Put authentication before these filters, and have it set the headers that are read here.
                  - name: allot_open
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: directory
                      timeout: 0.02s
                      rate_limited_as_resource_exhausted: true
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: allot}}}
                  - name: allot_closed
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: auth
                      timeout: 0.1s
                      failure_mode_deny: true
                      status_on_error: {code: ServiceUnavailable}
                      rate_limited_as_resource_exhausted: true
                      rate_limit_service: {grpc_service: {envoy_grpc: {cluster_name: allot}}}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: allot
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      # Past its default of 1,024 calls in flight, Envoy would fail open just when the load is highest.
      circuit_breakers:
        thresholds: [{max_requests: 65536, max_pending_requests: 65536}]
      # A sidecar that is stopping fails this check while it still answers.
      health_checks:
        - {grpc_health_check: {}, interval: 0.5s, no_traffic_interval: 0.5s, timeout: 1s, healthy_threshold: 1, unhealthy_threshold: 1}
      load_assignment:
        cluster_name: allot
        endpoints:
          - lb_endpoints:
              # For a Unix socket: address: {pipe: {path: /run/allot/edge.sock}}
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7406}}}
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7408}}}
    - name: service
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          use_downstream_protocol_config: {http_protocol_options: {}, http2_protocol_options: {}}
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}
