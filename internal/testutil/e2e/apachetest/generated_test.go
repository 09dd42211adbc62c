package apachetest

import (
	"encoding/base64"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"gateway/internal/testutil/testenv"
)

var (
	firstSeed    = flag.Uint64("seed", 1, "the seed of the first generated rule set")
	ruleSetCount = flag.Uint64("rule-sets", 150, "the number of generated rule sets")
)

// generatedPaths is the layout of each rule set's directory.
var generatedPaths = []string{
	"index.php", "app.php", "a.txt", "b.css", "error.html", "Upper.txt", "café.txt",
	"sub/index.html", "sub/app.php", "sub/a.txt", "sub/deep/index.php", "sub/deep/b.css",
}

var requestTargets = []string{
	"", "/", "/index.php", "/app.php", "/app.php/x/y", "/a.txt", "/b.css", "/Upper.txt", "/upper.txt", "/caf%C3%A9.txt", "/a.txt/x",
	"/sub", "/sub/", "/sub/app.php", "/sub/a.txt", "/sub/deep", "/sub/deep/", "/sub/deep/b.css", "/sub/old/1", "/sub/missing",
	"/old", "/old/", "/old/a.txt", "/page/12", "/page/a%20b", "/page/a%3Fb", "/page/a%26b=c", "/page/100%2541", "/page/%C3%A9", "/page/a%23b", "/x-y-z", "/missing.php",
}

// grammar has the alternatives for each «name». «base» is the URL path of the rule set's directory.
var grammar = map[string][]string{
	"file":        {"«access»", "«rewrite»", "«rewrite»", "«other»\n«other»", "«access»\n«other»", "«rewrite»\n«other»", "«other»\n«access»\n«rewrite»", "«container»\n«container»"},
	"container":   {"<Files «glob»>\n«simple»\n</Files>", "<FilesMatch \"«namePattern»\">\n«simple»\n</FilesMatch>", "<IfModule «module»>\n«simple»\n</IfModule>", "<If \"«expression»\">\n«simple»\n</If>", "<If \"«expression»\">\n«simple»\n</If>\n<ElseIf \"«expression»\">\n«simple»\n</ElseIf>\n<Else>\n«simple»\n</Else>", "<If \"! -f %{REQUEST_FILENAME}\">\n«simple»\n</If>", "<IfVersion «version»>\n«simple»\n</IfVersion>"},
	"simple":      {"«require»", "«hostAccess»", "«header»", "Require all denied", "Require all granted"},
	"glob":        {"*.txt", "app.php", "\"?.*\"", "[ab].css", "*", "~ \"^a\"", "index.*"},
	"namePattern": {`\.(txt|css)$`, `^(?!index\.).+\.php$`, `(?i)^upper`, `^caf..\.txt$`, `^$`, `^old`},
	"module":      {"mod_rewrite.c", "!mod_authz_core.c", "headers_module", "mod_security2.c", "!mod_litespeed.c"},
	"version":     {">= 2.4", "< 2.3", "!< 2.4"},
	"expression":  {"%{REQUEST_URI} =~ m#/sub/#", "%{QUERY_STRING} == 'q=1'", "-R '127.0.0.2/32'", "%{HTTP:X-Flag} == 'on' || %{REQUEST_METHOD} in {'POST', 'PUT'}", "%{HTTP_USER_AGENT} -strcmatch '*BOT*' && -n %{QUERY_STRING}", "tolower(%{REQUEST_URI}) !~ /upper/", "-z req('X-Flag')", "%{REMOTE_ADDR} -ipmatch '127.0.0.0/31'", "'%{REQUEST_SCHEME}:%{SERVER_PORT}' == 'http:80'"},

	"access":     {"«require»", "«hostAccess»", "«container»", "«variable»\n«require»", "«variable»\n«hostAccess»", "«auth»\n«require»", "«auth»\n«userRule»", "«auth»\n«userRule»\n«hostAccess»\nSatisfy «satisfy»", "<Limit «method»>\n«limited»\n</Limit>", "<LimitExcept GET>\n«limited»\n</LimitExcept>", "AuthMerging «merging»\n«require»"},
	"merging":    {"And", "Or", "Off"},
	"satisfy":    {"any", "all"},
	"method":     {"POST", "GET"},
	"limited":    {"«require»", "«hostAccess»"},
	"require":    {"Require «provider»", "Require «provider»\nRequire «provider»", "<RequireAll>\nRequire all granted\nRequire not «provider»\n</RequireAll>", "<RequireAny>\nRequire «provider»\n<RequireAll>\nRequire «provider»\n<RequireNone>\nRequire «provider»\n</RequireNone>\n</RequireAll>\n</RequireAny>"},
	"provider":   {"all granted", "all denied", "ip «network»", "ip 10.0.0.0/8 «network»", "local", "env TEST_FLAG", "method GET", "expr «expression»"},
	"network":    {"127.0.0.1", "127.0.0.2", "127.0", "127.0.0.2/255.255.255.254", "127.0.0.0/31", "2001:db8::/32"},
	"hostAccess": {"Order «order»\nDeny from «host»\nAllow from «host»", "Deny from «host»", "Order «order»\nAllow from «host»", "order «order»"},
	"order":      {"Allow,Deny", "deny,allow"},
	"host":       {"all", "«network»", "env=TEST_FLAG", "env=!TEST_FLAG"},
	"auth":       {"AuthType Basic\nAuthName \"Members only\"\nAuthUserFile «users»\nAuthGroupFile «groups»"},
	"userRule":   {"Require valid-user", "Require user ann", "Require group staff", "<RequireAll>\nRequire valid-user\nRequire «provider»\n</RequireAll>", "Require valid-user\nRequire «provider»"},
	"variable":   {"SetEnvIf X-Flag ^on$ TEST_FLAG", "SetEnvIfNoCase User-Agent (b.t) TEST_FLAG TEST_AGENT=x$1", "SetEnvIf Request_URI \\.css$ TEST_FLAG=1", "BrowserMatch ^Go !TEST_FLAG", "SetEnvIf Remote_Addr 2$ TEST_FLAG", "SetEnvIfExpr \"«expression»\" TEST_FLAG"},

	"rewrite":        {"RewriteEngine On\n«rule»", "RewriteEngine On\n«rule»\n«rule»", "RewriteEngine On\nRewriteBase «base»/\n«rule»\n«rule»\n«rule»", "«rule»", "RewriteEngine On\nRewriteOptions «option»\n«rule»"},
	"option":         {"Inherit", "InheritBefore", "InheritDown", "AllowNoSlash"},
	"rule":           {"«ruleLine»", "«ruleLine»", "RewriteCond «condition»\n«ruleLine»", "RewriteCond «condition» [OR]\nRewriteCond «condition»\n«ruleLine»", "RewriteCond %{REQUEST_FILENAME} !-f\nRewriteCond %{REQUEST_FILENAME} !-d\n«ruleLine»", "RewriteRule ^(.*)-(.*)$ $1_$2 [N,DPI]"},
	"ruleLine":       {"RewriteRule «pattern» «target» [«flags»]", "RewriteRule «pattern» «target» [L,«flags»]", "RewriteRule «pattern» «target»", "RewriteRule «pattern» https://other.test/implicit [L]", "RewriteRule «pattern» - [«statusFlag»]", "RewriteRule «pattern» «redirectTarget» [«redirectFlags»]"},
	"pattern":        {"^", ".", "^(.*)$", "^page/(.+)$", "^page/([^/]+)", `^(old)(/.*)?$`, `\.(txt|css)$`, `^(?!app)(\w+)\.txt$`, `!\.php$`, "^$", "^sub/(.*)", `^upper\.txt$`, `^(.)(.)`, `"^(\w++)/?$"`},
	"target":         {"app.php", "app.php?p=$1", "app.php/$1", "«base»/app.php?c=%1&r=$2", "a.txt", "index.php?", "sub/$1", "«base»/sub/", "missing", "app.php?u=%{REQUEST_URI}"},
	"flags":          {"QSA", "QSD", "NC", "END", "B", "B,BNP,QSA", "C", "S=1", "E=TEST_RULE:$1", "DPI", "NS", "PT", "L", "CO=name:value:example.test"},
	"statusFlag":     {"F", "G", "R=404,L", "L", "S=1", "E=TEST_RULE:%{HTTP:X-Flag}", "END", "F,NC", "P"},
	"redirectTarget": {"«base»/new/$1", "https://other.test/$1?from=%{REQUEST_METHOD}", "new", "«base»/new?", "«base»/new#top", "https://%{HTTP_HOST}%{REQUEST_URI}"},
	"redirectFlags":  {"R,L", "R=301,L", "R=307,L,QSA", "R=permanent,NE,L", "R=302,QSD,L", "R=301,B,L"},
	"condition":      {"%{REQUEST_FILENAME} -f", "%{REQUEST_FILENAME} !-d", "%{REQUEST_FILENAME}.txt -s", "%{QUERY_STRING} ^q=(\\d+)", "%{QUERY_STRING} =\"\"", "%{HTTP_USER_AGENT} (?i)(BOT)", "%{HTTP:X-Flag} =on", "%{ENV:REDIRECT_STATUS} ^$", "%{REQUEST_METHOD} !^(GET|HEAD)$", "%{THE_REQUEST} \\ /[^/]+/(page|old)", "%{HTTPS} !=on", "%{REMOTE_ADDR} >127.0.0.1", "%{SERVER_PORT} -eq80", "%{REQUEST_URI}::$1 ^(/.+)/(.*)::\\2$", "expr \"«expression»\"", "%{DOCUMENT_ROOT}«base»/$1 -f", "%{PATH_INFO} ."},

	"other":       {"«redirect»", "«redirect»", "«header»", "«variable»\n«header»", "DirectoryIndex «index»", "FallbackResource «base»/app.php", "ErrorDocument «errorStatus» «document»", "SetEnv TEST_STATIC value", "ExpiresActive On\nExpiresByType text/css \"access plus 1 week 2 days\"\nExpiresDefault A60", "Options -Indexes"},
	"redirect":    {"Redirect «base»/old «base»/new", "Redirect 301 «base»/old/ https://other.test/", "Redirect gone «base»/a.txt", "RedirectMatch 404 \\.css$", "RedirectMatch permanent /page/(.*)$ «base»/p/$1", "RedirectMatch 303 /page/(\\d+) https://other.test/?id=$1", "Redirect 403 «base»/sub/deep"},
	"header":      {"Header set X-One \"a b\"", "Header always set X-Always 1", "Header append X-One c", "Header merge X-One c", "Header unset X-One", "Header set X-Flag %{TEST_FLAG}e env=TEST_FLAG", "Header add X-Two \"100%%\" \"expr=«expression»\"", "Header set X-One abab\nHeader edit* X-One (a) <$1>", "Header setifempty Cache-Control private", "Header set X-Value \"expr=%{REQUEST_METHOD}:%{tolower:%{HTTP:X-Flag}}\""},
	"index":       {"app.php", "none.html a.txt index.php", "«base»/app.php"},
	"errorStatus": {"403", "404", "410"},
	"document":    {"«base»/error.html", "«base»/app.php?error=1", "\"custom error text\"", "https://other.test/error"},
}

type generator struct {
	*rand.Rand
	constants map[string]string
}

func (g generator) pickAlternative(alternatives ...string) string {
	return alternatives[g.IntN(len(alternatives))]
}

// expandTemplate replaces each «name» in text by a random alternative.
func (g generator) expandTemplate(text string) string {
	before, rest, found := strings.Cut(text, "«")
	if !found {
		return text
	}
	name, after, _ := strings.Cut(rest, "»")
	replacement, isConstant := g.constants[name]
	if !isConstant {
		replacement = g.expandTemplate(g.pickAlternative(grammar[name]...))
	}
	return before + replacement + g.expandTemplate(after)
}

func formatAuthorization(credentials string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
}

func (g generator) generateRequest(target string) request {
	r := request{
		method: g.pickAlternative("", "", "", "", "POST"), source: g.pickAlternative(clientAddress, otherAddress),
		target: g.constants["base"] + target + g.pickAlternative("", "", "?q=1", "?a=%20&b"),
	}
	for _, field := range []string{"X-Flag: on", "User-Agent: Somebot", formatAuthorization(g.pickAlternative("ann:secret", "bob:secret", "bob:wrong"))} {
		if g.IntN(2) == 0 {
			r.header = append(r.header, field)
		}
	}
	return r
}

func TestGeneratedRuleSetsMatchApache(t *testing.T) {
	credentials := testenv.CreateSite(t, map[string]string{"users": "ann:" + secretHash + "\nbob:" + secretHash + "\n", "groups": "staff: bob cy\n"})
	contents, paths := map[string]string{}, []string{}
	var generators []generator
	for seed := *firstSeed; seed < *firstSeed+*ruleSetCount; seed++ {
		base := fmt.Sprint("/seed", seed)
		g := generator{rand.New(rand.NewPCG(seed, 0)), map[string]string{
			"base": base, "users": filepath.Join(credentials, "users"), "groups": filepath.Join(credentials, "groups"),
		}}
		contents[base+"/.htaccess"] = g.expandTemplate("«file»\n")
		if g.IntN(2) == 0 {
			contents[base+"/sub/.htaccess"] = g.expandTemplate("«file»\n")
		}
		for _, name := range generatedPaths {
			paths = append(paths, base+"/"+name)
		}
		generators = append(generators, g)
	}
	pair := startServerPair(t, createTree(t, contents, paths...))
	for _, g := range generators {
		for _, target := range requestTargets {
			if base := g.constants["base"]; !pair.compareResponses(g.generateRequest(target)) {
				t.Logf("%s/.htaccess:\n%s%[1]s/sub/.htaccess:\n%[3]s", base, contents[base+"/.htaccess"], contents[base+"/sub/.htaccess"])
				break
			}
		}
	}
	expectCount(t, pair, "identical, status 301", "identical, status 401", "identical, status 403", "identical, status 404")
}
