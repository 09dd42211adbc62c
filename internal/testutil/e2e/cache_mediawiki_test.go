package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
	"gateway/internal/testutil/testsite"
)

func TestMediaWikiPurgesAnEditedPageOnThreeGateways(t *testing.T) {
	const host, page = "Host: wiki.test", "/w/index.php/Main_Page"
	addresses := []string{testenv.ReserveAddr(t), testenv.ReserveAddr(t), testenv.ReserveAddr(t)}
	// MediaWiki knows only the first gateway.
	root := testsite.InstallMediaWiki(t, "http://wiki.test", fmt.Sprintf(`$wgUseCdn = true; $wgCdnServers = ['%s']; $wgUsePathInfo = true;`, addresses[0]))
	php, redis, client := testenv.StartPHPFPM(t, testenv.PHPOptions{}), testenv.StartRedis(t), testenv.NewClient(t)
	var gateways []*testenv.GatewayProcess
	for _, address := range addresses {
		gateways = append(gateways, testenv.StartGateway(t, fmt.Sprintf(`
listen: %s
redis: redis://%s
cache: {purge_from: 127.0.0.1}
upstreams: {wiki: {php: '%s', root: %s}}
routes: [{path: /*, cache: {ignore_must_revalidate: true}}]
`, address, redis.Addr, php.Addr, root)))
	}
	for _, gateway := range gateways {
		testenv.WaitUntil(t, "the page to be cached", func() bool { return isCacheHit(client.Get(gateway.URL(page), host)) })
	}

	const text = "EditedBehindThreeGateways"
	edit := client.PostForm(gateways[2].URL("/w/api.php"), "action=edit&format=json&title=Main_Page&token=%2B%5C&text="+text, host)
	if edit.Status != http.StatusOK || !strings.Contains(edit.Body, `"Success"`) {
		t.Fatalf("the edit got %d %.300s", edit.Status, edit.Body)
	}
	for _, gateway := range gateways {
		testenv.WaitUntil(t, "the edited page to be cached on "+gateway.Addr, func() bool {
			response := client.Get(gateway.URL(page), host)
			return isCacheHit(response) && strings.Contains(response.Body, text)
		})
		if status := gateway.RunCommand("status").Stdout; strings.Contains(status, " 0 purges") {
			t.Errorf("the page expired without a purge:\n%s", status)
		}
	}
}
