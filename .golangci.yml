version: "2"

run:
  relative-path-mode: gomod

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting

  settings:
    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: unexported-return
        - name: var-naming

    # eventbus -> middleware -> buffer -> transport <- each broker's package.
    # The core is below them all, the engine is eventbus's own, and the driver is the brokers'.
    # Tests may import anything.
    depguard:
      rules:
        transport:
          files: ["${base-path}/transport/*.go", "!$test"]
          allow: [$gostd]
        core:
          files: ["${base-path}/internal/core/**", "!$test"]
          list-mode: lax
          allow: [github.com/holdfast/holdfast/internal/core, github.com/holdfast/holdfast/transport$]
          deny:
            - {pkg: github.com/holdfast/holdfast, desc: the core knows only the transport contract}
        driver:
          files: ["${base-path}/internal/driver/**", "!$test"]
          list-mode: lax
          allow: [github.com/holdfast/holdfast/internal/core, github.com/holdfast/holdfast/internal/driver, github.com/holdfast/holdfast/transport$]
          deny:
            - {pkg: github.com/holdfast/holdfast, desc: the driver knows only the core and the transport contract}
        store:
          files: ["${base-path}/internal/{store,sqlstore}/**", "!$test"]
          list-mode: lax
          allow: [github.com/holdfast/holdfast/internal/core, github.com/holdfast/holdfast/internal/sqlstore, github.com/holdfast/holdfast/internal/store, github.com/holdfast/holdfast/transport$]
          deny:
            - {pkg: github.com/holdfast/holdfast, desc: the stores know only the core and the transport contract}
        engine:
          files: ["${base-path}/internal/consume/**", "!$test"]
          list-mode: lax
          allow: [github.com/holdfast/holdfast/internal/core, github.com/holdfast/holdfast/middleware$, github.com/holdfast/holdfast/transport$]
          deny:
            - {pkg: github.com/holdfast/holdfast, desc: the engine is below eventbus and knows no broker}
        only-the-bus-uses-the-engine:
          files: ["**", "!${base-path}/eventbus/*.go", "!${base-path}/eventbus/bustest/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/internal/consume, desc: links and the engine share internal/core}
        only-brokers-use-the-driver:
          files: ["${base-path}/{buffer,middleware,eventbus}/**", "!${base-path}/eventbus/bustest/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/internal/driver, desc: it is what the broker transports share}
        bustest-takes-only-the-limits:
          files: ["${base-path}/eventbus/bustest/**", "!$test"]
          list-mode: lax
          allow: [github.com/holdfast/holdfast/internal/driver/limits]
          deny:
            - {pkg: github.com/holdfast/holdfast/internal/driver, desc: it is what the broker transports share}
        the-console-links-no-client:
          files: ["${base-path}/console/**", "${base-path}/internal/ops/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/holdfast/holdfast/transport/, desc: the application picks the broker}
        only-programs-open-any-broker:
          files: ["**", "!${base-path}/{cmd,examples,internal/testkit}/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/transport/open, desc: it is above all other packages and links every client}
        only-tests-use-the-test-kit:
          files: ["**", "!${base-path}/internal/testkit/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/internal/testkit, desc: it starts servers and links every client}
        below-eventbus:
          files: ["${base-path}/buffer/**", "${base-path}/middleware/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/eventbus, desc: imports point towards transport}
        below-middleware:
          files: ["${base-path}/buffer/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/middleware, desc: imports point towards transport}
        memory-stays-out-of-the-core:
          files: ["${base-path}/buffer/**", "${base-path}/middleware/**", "${base-path}/eventbus/**", "!${base-path}/eventbus/bustest/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/transport/memory, desc: the application picks the broker}
        brokers-hold-no-policy:
          files: ["${base-path}/transport/*/**", "!${base-path}/transport/{transporttest,open}/**", "!$test"]
          deny:
            - {pkg: github.com/holdfast/holdfast/buffer, desc: imports point towards transport}
            - {pkg: github.com/holdfast/holdfast/middleware, desc: imports point towards transport}
            - {pkg: github.com/holdfast/holdfast/eventbus, desc: imports point towards transport}
        amqp-stays-in-its-package:
          files: ["${base-path}/{buffer,middleware,eventbus,transport}/**", "!${base-path}/transport/{amqp,open}/**", "!$test"]
          deny:
            - {pkg: github.com/rabbitmq, desc: a program links only the clients it uses}
            - {pkg: github.com/holdfast/holdfast/transport/amqp, desc: a program links only the clients it uses}
        nats-stays-in-its-package:
          files: ["${base-path}/{buffer,middleware,eventbus,transport}/**", "!${base-path}/transport/{nats,open}/**", "!$test"]
          deny:
            - {pkg: github.com/nats-io, desc: a program links only the clients it uses}
            - {pkg: github.com/holdfast/holdfast/transport/nats, desc: a program links only the clients it uses}
        kafka-stays-in-its-package:
          files: ["${base-path}/{buffer,middleware,eventbus,transport}/**", "!${base-path}/transport/{kafka,open}/**", "!$test"]
          deny:
            - {pkg: github.com/segmentio/kafka-go, desc: a program links only the clients it uses}
            - {pkg: github.com/twmb/franz-go, desc: a program links only the clients it uses}
            - {pkg: github.com/holdfast/holdfast/transport/kafka, desc: a program links only the clients it uses}
        pgx-stays-in-its-package:
          files: ["${base-path}/{buffer,middleware,eventbus,transport}/**", "${base-path}/internal/{store,sqlstore}/**", "!${base-path}/eventbus/outbox/pgx/**", "!$test"]
          deny:
            - {pkg: github.com/go-sql-driver, desc: the application picks the SQL driver}
            - {pkg: github.com/jackc, desc: the application picks the SQL driver}
            - {pkg: github.com/holdfast/holdfast/eventbus/outbox/pgx, desc: the application picks the SQL driver}
        s3-stays-in-its-package:
          files: ["**", "!${base-path}/middleware/payload/s3/**", "!${base-path}/cmd/holdfast/**", "!${base-path}/internal/testkit/s3test/**", "!$test"]
          deny:
            - {pkg: github.com/aws, desc: a program links the S3 client only if it asks for it}
            - {pkg: github.com/holdfast/holdfast/middleware/payload/s3, desc: a program links the S3 client only if it asks for it}
        protobuf-stays-in-its-package:
          files: ["${base-path}/{buffer,middleware,eventbus,transport,internal,cmd}/**", "!${base-path}/eventbus/protobuf/**", "!$test"]
          deny:
            - {pkg: google.golang.org/protobuf, desc: a program links protobuf only if it asks for it}
            - {pkg: github.com/holdfast/holdfast/eventbus/protobuf, desc: a program links protobuf only if it asks for it}
        only-tests-validate-json-schemas:
          files: ["**", "!$test"]
          deny:
            - {pkg: github.com/google/jsonschema-go, desc: it is the independent judge of the schemas that package contract writes}
        otel-stays-in-its-package:
          files: ["${base-path}/{buffer,middleware,eventbus,transport,internal,cmd}/**", "!${base-path}/middleware/otel/**", "!$test"]
          deny:
            - {pkg: go.opentelemetry.io, desc: a program links OpenTelemetry only if it asks for it}
            - {pkg: github.com/holdfast/holdfast/middleware/otel, desc: a program links OpenTelemetry only if it asks for it}
        otel-uses-only-the-api:
          files: ["${base-path}/middleware/otel/**", "!$test"]
          deny:
            - {pkg: go.opentelemetry.io/otel/sdk, desc: the application picks the SDK}

  exclusions:
    presets: [std-error-handling]
    rules:
      # A test's helper may well be given the same argument every time.
      - {path: _test\.go, linters: [unparam]}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
