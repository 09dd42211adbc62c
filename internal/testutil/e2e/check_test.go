package e2e

import (
	"testing"

	"gateway/internal/testutil/testenv"
)

func TestCheckPrintsLocationsAndSetsExitCode(t *testing.T) {
	const upstream = "upstreams: {site: {http: ':80'}}\n"
	dir := testenv.CreateSite(t, map[string]string{
		"good.yaml":  upstream,
		"risky.yaml": upstream + "routes: {limits: {rate: 1/s, key: bearer}}",
		"bad.yaml":   upstream + "lisen: 80\nmax_body: 64",
	})
	for file, expected := range map[string]testenv.Result{
		"good.yaml": {Stdout: "good.yaml is valid\n"},
		"risky.yaml": {
			Stdout: "risky.yaml is valid\n",
			Stderr: "risky.yaml:2: warning: routes.limits.key: the client controls this key and gets a new quota with each value; add a limit with key: ip\n",
		},
		"bad.yaml": {
			ExitCode: 1,
			Stderr: `bad.yaml:2: lisen: unknown name; did you mean "listen"?` + "\n" +
				`bad.yaml:3: max_body: "64" has no unit; write it like 512KB or 64MB` + "\n",
		},
	} {
		check := testenv.Command{Program: testenv.BuildGateway(t), Args: []string{"check", "-c", file}, Dir: dir}
		if got := testenv.RunCommand(t, check, ""); got != expected {
			t.Errorf("got %+v, expected %+v", got, expected)
		}
	}
}
