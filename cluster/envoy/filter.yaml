# Envoy 1.38 or later as an edge, with Allot's filter inside it. It fits `allot dev` with
# cluster/rules/directory.yaml, and proxies port 10000 to a service on port 8080:
#
#   ENVOY_DYNAMIC_MODULES_SEARCH_PATH=target/release envoy -c cluster/envoy/filter.yaml
#
# docs/envoy-filter.md explains each setting.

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
                        # Logins count against the rules of another service.
                        - match: {prefix: /login, case_sensitive: false}
                          route: {cluster: service}
                          typed_per_filter_config:
                            allot:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilterPerRoute
                              dynamic_module_config: {name: allot_envoy}
                              filter_config:
                                # Envoy 1.38 cannot pass a Struct from a route, so this is JSON in a string.
                                "@type": type.googleapis.com/google.protobuf.StringValue
                                value: '{"service": "auth", "dimensions": {"user": {"header": "x-user"}}}'
                        - match: {prefix: /}
                          route: {cluster: service}
                http_filters:
                  # Put authentication before this filter, and have it set the headers that are read here.
                  - name: allot
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                      dynamic_module_config: {name: allot_envoy, metrics_namespace: allot}
                      filter_config:
                        "@type": type.googleapis.com/google.protobuf.Struct
                        value:
                          edge:
                            addr: ["127.0.0.1:7400", "127.0.0.1:7402", "127.0.0.1:7404"]
                            ask_timeout: 15ms
                          service: directory
                          dimensions:
                            tenant: {header: x-tenant}
                            caller: {header: x-caller}
                            ip: {from: client_address}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                access_log:
                  - name: refusals
                    filter: {status_code_filter: {comparison: {op: EQ, value: {default_value: 429}}}}
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          time: "%START_TIME%"
                          path: "%REQ(:PATH)%"
                          allot: "%DYNAMIC_METADATA(allot)%"

  clusters:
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
