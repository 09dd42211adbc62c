package route

import (
	"bytes"
	"slices"

	"gateway/internal/routing/phpparam"
)

// wordPressForms holds the fields of the forms that can set the login cookie, in WordPress and WooCommerce.
type wordPressForms struct {
	coreLogin, shopLogin []*phpparam.Param
	// others are the forms that log a user in without checking a password.
	others [][]*phpparam.Param
}

func newWordPressForms(names *phpparam.Names) wordPressForms {
	addForm := func(fields ...string) (form []*phpparam.Param) {
		for _, field := range fields {
			form = append(form, names.Add(field, phpparam.ScalarOrArray))
		}
		return form
	}
	return wordPressForms{
		coreLogin: addForm("log", "pwd"),
		shopLogin: addForm("login", "username", "password"),
		others: [][]*phpparam.Param{
			addForm("register", "email"), addForm("wc_reset_password"), addForm("wc-ajax"),
			addForm("woocommerce_checkout_place_order"), addForm("woocommerce_checkout_update_totals"),
		},
	}
}

// HasAmbiguousLogin reports whether the request has a WordPress login form and a second way to get
// the login cookie. A successful response then does not show that the password was correct.
func (m *Match) HasAmbiguousLogin() bool {
	if m.wordPress == nil {
		return false
	}
	forms := &m.wordPress.forms
	if m.hasFields(forms.shopLogin) {
		// WordPress continues after this form has failed, and may renew the session of an existing cookie.
		return m.hasFields(forms.coreLogin) || slices.ContainsFunc(forms.others, m.hasFields) || m.isRESTRequest || m.hasWordPressAuthCookie()
	}
	return m.hasFields(forms.coreLogin) && slices.ContainsFunc(forms.others, m.hasFields)
}

// HasResponseEnvelope reports whether the WordPress REST API answers 200, with the real status in the body.
func (m *Match) HasResponseEnvelope() bool { return m.isRESTRequest && m.hasEnvelopeParam }

func (m *Match) hasFields(form []*phpparam.Param) bool {
	return !slices.ContainsFunc(form, func(field *phpparam.Param) bool { return !m.hasParam(field) })
}

// hasParam reports whether param is present or unreadable.
func (m *Match) hasParam(param *phpparam.Param) bool {
	for range m.Params.Values(param) {
		return true
	}
	return m.Params.CheckReadable(param) != nil
}

// hasWordPressAuthCookie looks for a value in the format USER|EXPIRATION|TOKEN|HMAC.
func (m *Match) hasWordPressAuthCookie() bool {
	for value := range m.getValues(&valueSource{cookie: phpparam.CookieName{Name: "wordpress_", Prefix: true}}) {
		if bytes.IndexByte(value, '|') >= 0 {
			return true
		}
	}
	return false
}
