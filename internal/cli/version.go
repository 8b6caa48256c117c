package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// release is set by scripts/release, through the linker.
var release string

type versionCmd struct {
	JSON bool `name:"json" help:"Print a JSON object."`
}

type versionRow struct {
	Version string `json:"version"`
	Go      string `json:"go"`
	Arch    string `json:"arch"`
}

func (c *versionCmd) run(env *env) error {
	row := versionRow{Version: version(), Go: runtime.Version(), Arch: runtime.GOARCH}
	if c.JSON {
		printJSON(env.out, row)
		return nil
	}
	_, err := fmt.Fprintf(env.stdout, "sonde %s (%s, linux/%s)\n", row.Version, row.Go, row.Arch)
	return err
}

// version is the release's, or else the one that the go command worked out from
// a tag or a commit.
func version() string {
	module := ""
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		module = strings.TrimPrefix(info.Main.Version, "v")
	}
	return cmp.Or(release, module, "devel")
}
