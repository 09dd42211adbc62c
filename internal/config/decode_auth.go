package config

import (
	"errors"
	"os"

	"gateway/internal/config/yamldecode"
)

// HtaccessMode selects which directives of .htaccess files an upstream applies.
type HtaccessMode uint8

// The values of the htaccess setting.
const (
	HtaccessAccess HtaccessMode = iota
	HtaccessAll
	HtaccessOff
)

var htaccessModeType = newEnumType[HtaccessMode]("an htaccess mode", []string{"access", "all", "off"})

// ReadsHtaccess reports whether the gateway serves the upstream's root itself, and applies its .htaccess files.
func (u *Upstream) ReadsHtaccess() bool {
	return u.Htaccess != HtaccessOff && u.Root != "" && (u.PHP || u.Static)
}

// BasicAuth requires HTTP Basic credentials from an htpasswd file.
type BasicAuth struct {
	File  string // absolute
	Realm string
}

var parseRealm = newRegexpParser(`[^\x00-\x1f\x7f]+`, "is not a realm; write one line of text, like Staff only")

func (l *loader) declareBasicAuth(auth *BasicAuth) yamldecode.Mapping {
	auth.Realm = "Restricted"
	return yamldecode.Mapping{Shorthand: "file", Fields: yamldecode.Fields{
		"file": yamldecode.NewTextType(l.parsePasswordFile).Into(&auth.File).
			Describe("Path of an htpasswd file. Changes to it need no reload.").MarkRequired(),
		"realm": yamldecode.NewTextType(parseRealm).Into(&auth.Realm).
			Describe("Name of the protected area, which some browsers show."),
	}}
}

func (l *loader) parsePasswordFile(text string) (string, error) {
	filename, err := l.resolvePath(text)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(filename); err != nil || !info.Mode().IsRegular() {
		return "", errors.New("is not a readable file; create it with: htpasswd -cB FILE USER")
	}
	return filename, nil
}
