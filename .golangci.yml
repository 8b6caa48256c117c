version: "2"

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sonde-trace/sonde]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  enable: [depguard, errorlint, forbidigo, gocyclo, misspell, nolintlint, revive, unconvert]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Only the command line prints or exits.
      - path: ^(cmd|internal/cli|bench|test)/|_test\.go$
        linters: [forbidigo]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - pattern: ^(fmt\.Print.*|print|println|os\.Exit|log\..*)$
    gocyclo:
      min-complexity: 30
    misspell:
      ignore-rules: [rela]
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Dependencies run one way; docs/architecture.md has the picture. Each
      # rule bars the whole module and then names what the layer may import.
      rules:
        core:
          list-mode: lax
          files: ["**/internal/core/**", "!$test"]
          deny: &module [{pkg: github.com/sonde-trace/sonde, desc: "see docs/architecture.md"}]
          allow: [github.com/sonde-trace/sonde/internal/core]
        object:
          list-mode: lax
          files: ["**/internal/object/**", "!**/isatest/**", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/object
        probe:
          list-mode: lax
          files: ["**/internal/probe/**", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/object
            - github.com/sonde-trace/sonde/internal/probe
        plan:
          list-mode: lax
          files: ["**/internal/probe/{spec,plan,lower,bpfgen}/**", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/object/isa
            - github.com/sonde-trace/sonde/internal/probe/plan
            - github.com/sonde-trace/sonde/internal/probe/lower
        format:
          list-mode: lax
          files: ["**/internal/format/**", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/format
        capture:
          list-mode: lax
          files: ["**/internal/capture/**", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/object
            - github.com/sonde-trace/sonde/internal/probe
            - github.com/sonde-trace/sonde/internal/format/perfdata
            - github.com/sonde-trace/sonde/internal/capture
        replay:
          list-mode: lax
          files: ["**/internal/replay/**", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/object
            - github.com/sonde-trace/sonde/internal/replay
        output:
          list-mode: lax
          files: ["**/internal/output/**", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/output
        public:
          list-mode: lax
          files: ["**/symbolize/*.go", "**/trace/*.go", "!$test"]
          deny: *module
          allow:
            - github.com/sonde-trace/sonde/symbolize
            - github.com/sonde-trace/sonde/internal/core
            - github.com/sonde-trace/sonde/internal/object
            - github.com/sonde-trace/sonde/internal/format
            - github.com/sonde-trace/sonde/internal/replay
        ebpf:
          list-mode: lax
          files: ["!**/internal/probe/bpfgen/**", "!**/internal/capture/uprobe/**", "!$test"]
          deny: [{pkg: github.com/cilium/ebpf, desc: "it is pre-1.0: keep it in bpfgen and uprobe"}]
        oracles:
          list-mode: lax
          files: ["!$test"]
          deny:
            - {pkg: github.com/parquet-go, desc: "it slows every start; only tests may read with it"}
            - {pkg: github.com/ianlancetaylor/demangle, desc: "it is only the oracle of our own"}
            - {pkg: github.com/google/pprof, desc: "it slows every start; only tests may read with it"}
        testprog:
          list-mode: lax
          files: ["!**/bench/**", "!**/test/**", "!**/internal/testprog/**", "!**/isatest/**", "!$test"]
          deny: [{pkg: github.com/sonde-trace/sonde/internal/testprog, desc: "it is for tests only"}]
