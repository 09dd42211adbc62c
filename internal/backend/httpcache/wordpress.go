package httpcache

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"

	"gateway/internal/routing/phpparam"
	"gateway/internal/transport/httpmsg"
)

var (
	// wordPressAdminScripts are the scripts in wp-admin that change public pages. Each redirects an anonymous request to the login page.
	wordPressAdminScripts = []string{
		"post.php", "edit.php", "edit-tags.php", "comment.php", "edit-comments.php", "upload.php", "nav-menus.php", "widgets.php",
		"options.php", "options-permalink.php", "options-general.php", "options-privacy.php", "themes.php", "plugins.php",
		"update.php", "update-core.php", "admin.php", "profile.php", "user-edit.php", "users.php",
	}
	// wordPressAjaxActions change public pages. admin-ajax.php answers an anonymous request for one with 400.
	wordPressAjaxActions = []string{
		"inline-save", "inline-save-tax", "add-tag", "delete-tag", "delete-post", "trash-post", "untrash-post", "delete-page",
		"delete-comment", "dim-comment", "edit-comment", "replyto-comment", "save-attachment", "save-widget", "widgets-order",
		"customize_save", "edit-theme-plugin-file", "update-plugin", "update-theme", "woocommerce_save_variations",
	}

	wordPressLoginCookie = phpparam.CookieName{Name: "wordpress_logged_in_", Prefix: true}

	wordPressParams = new(phpparam.Names)
	actionParam     = wordPressParams.Add("action", phpparam.ScalarOrArray)
	nonceParam      = wordPressParams.Add("_wpnonce", phpparam.Scalar)
	restRouteParam  = wordPressParams.Add("rest_route", phpparam.ScalarOrArray)
	previewParam    = wordPressParams.Add("wp-preview", phpparam.Scalar)
	changesetParam  = wordPressParams.Add("customize_changeset_status", phpparam.Scalar)
)

// WordPressExchange is a request to WordPress and the header section of its response.
type WordPressExchange struct {
	Request  *httpmsg.Request
	HTTPS    bool
	Path     []byte // decoded and normalized
	Body     io.ReaderAt
	BodySize int64

	Status         int
	ResponseHeader httpmsg.Header
}

// IsWrite reports whether a logged-in user has changed what anonymous clients see. Anyone can send
// a login cookie, so the response must be one that WordPress gives only after authentication.
func (w *WordPressExchange) IsWrite() bool {
	isUnsafe, isRedirect := IsUnsafeMethod(w.Request), w.Status/100 == 3
	// WordPress sends no-cache from wp-admin, and from the REST API only to an authenticated user.
	if !isUnsafe && !isRedirect || w.Status >= http.StatusBadRequest || !w.ResponseHeader.HasToken("Cache-Control", "no-cache") || !w.hasCredentials() {
		return false
	}
	var params phpparam.Params
	_, query := w.Request.SplitTarget()
	params.Reset(wordPressParams, query)
	if w.BodySize > 0 && params.ReadBody(w.Request.Header, w.Body, w.BodySize) != nil {
		return false
	}
	getValues := func(param *phpparam.Param) (values []string) {
		for value := range params.Values(param) {
			values = append(values, string(value))
		}
		return values
	}

	scriptPath, _, _ := strings.Cut(string(w.Path), ".php")
	_, script, isAdmin := strings.Cut(scriptPath+".php", "/wp-admin/")
	switch {
	case !isAdmin:
		return isUnsafe && !isRedirect && w.isRESTWrite(getValues(restRouteParam))
	case script == "admin-ajax.php":
		// PHP uses one of several values, so each must be a write.
		actions := getValues(actionParam)
		isDraft := slices.Contains(actions, "customize_save") && !slices.Contains(getValues(changesetParam), "publish")
		return !isRedirect && !isDraft && len(actions) > 0 && params.CheckReadable(actionParam) == nil &&
			!slices.ContainsFunc(actions, func(action string) bool { return !slices.Contains(wordPressAjaxActions, action) })
	case !slices.Contains(wordPressAdminScripts, script) || slices.Contains(getValues(previewParam), "dopreview"):
		return false
	}
	// Links such as "Trash" and "Activate" are GET requests with a nonce.
	return (isUnsafe || getValues(nonceParam) != nil) && (!isRedirect || w.isRedirectAfterWrite())
}

func (w *WordPressExchange) hasCredentials() bool {
	for range wordPressLoginCookie.FindRequestValues(w.Request.Header) {
		return true
	}
	return w.Request.Header.Has("Authorization") // an application password
}

// isRESTWrite reports whether the REST API handled a core route that changes public pages.
func (w *WordPressExchange) isRESTWrite(routes []string) bool {
	if !w.ResponseHeader.HasToken("Access-Control-Expose-Headers", "X-WP-Total") { // only the REST server sends it
		return false
	}
	if routes == nil {
		_, route, _ := strings.Cut(string(w.Path), "/wp-json")
		routes = []string{route}
	}
	return !slices.ContainsFunc(routes, func(route string) bool {
		route = strings.ToLower(route)
		isContent := strings.HasPrefix(route, "/wp/v2/") || strings.HasPrefix(route, "/batch/v1") || strings.HasPrefix(route, "/wc/v3/products")
		// The editor saves its preferences to users/me, and renders previews with POST.
		return !isContent || strings.Contains(route, "/autosaves") || strings.HasPrefix(route, "/wp/v2/users/me") ||
			strings.HasPrefix(route, "/wp/v2/block-renderer/") || strings.HasPrefix(route, "/wp/v2/widget-types/")
	})
}

// isRedirectAfterWrite is false for the redirects that precede authentication: to the login page, and to HTTPS.
func (w *WordPressExchange) isRedirectAfterWrite() bool {
	location := w.ResponseHeader.Get("Location")
	path, query, _ := bytes.Cut(location, []byte{'?'})
	if bytes.Contains(query, []byte("reauth=1")) || bytes.HasPrefix(location, []byte("https:")) && !w.HTTPS {
		return false
	}
	return bytes.Contains(path, []byte("/wp-admin/")) || !bytes.Contains(path, []byte{'/'}) || bytes.Contains(query, []byte("trashed="))
}
