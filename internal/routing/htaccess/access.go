package htaccess

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

// authentication holds the Auth directives of a section. A subdirectory inherits each one separately.
type authentication struct {
	authType            string // "basic", "none" or ""
	realm               *string
	userFile, groupFile string
	userFileDirective   *Directive
	forbidsOnFailure    toggle
	requireHTTPS        *Directive
}

func (c *compiler) compileAuthentication(n *node) (err error) {
	settings := &c.section.authentication
	value, rest := cutWord(n.arguments)
	switch n.name {
	case "authname":
		if rest != "" {
			value = n.arguments
		}
		settings.realm = &value
	case "authtype":
		if settings.authType = strings.ToLower(value); settings.authType != "basic" && settings.authType != "none" {
			return fmt.Errorf("AuthType %s is not supported; only Basic is", value)
		}
	case "authbasicprovider":
		if value != "file" || rest != "" {
			return errors.New(`only the provider "file" is supported`)
		}
	case "authzsendforbiddenonfailure":
		settings.forbidsOnFailure, err = parseSwitch(value)
	default:
		if !path.IsAbs(value) {
			return fmt.Errorf("the path %q must be absolute", value)
		}
		if n.name == "authuserfile" {
			settings.userFile, settings.userFileDirective = value, n.Directive
			c.file.userFiles = append(c.file.userFiles, value)
		} else {
			settings.groupFile = value
		}
	}
	return err
}

func (c *compiler) compileRequireHTTPS(n *node) error {
	c.section.authentication.requireHTTPS = n.Directive
	return nil
}

// checkAccess runs Apache's access, authentication and authorization phases. It returns 0 or a status.
func (e *Evaluation) checkAccess() int {
	if !slices.ContainsFunc(e.sections, activeSection.restrictsAccess) {
		return 0
	}
	if directive := findSetting(e.sections, func(s *section) *Directive { return s.authentication.requireHTTPS }); directive != nil && !e.request.HTTPS {
		e.recordStatus(directive, http.StatusForbidden)
		return http.StatusForbidden
	}
	method := getMethodBit(e.getMethod())
	if access := findSetting(e.sections, func(s *section) *hostAccess { return s.hostAccess }); access != nil {
		isAllowed, satisfiesAny := e.isAllowedByHost(access, method), access.satisfyAny&method != 0
		if isAllowed && satisfiesAny {
			return 0
		}
		if !isAllowed && !satisfiesAny {
			return http.StatusForbidden
		}
	}
	switch e.authorizeSections(e.sections, method, false) {
	case decisionGranted:
		return 0
	case decisionNeedsUser:
		return e.checkUser(method)
	}
	return http.StatusForbidden
}

func (s activeSection) restrictsAccess() bool {
	return s.hostAccess != nil || s.authorization.root != nil || s.authentication.requireHTTPS != nil
}

// checkUser authenticates the request and evaluates the requirements again.
func (e *Evaluation) checkUser(method methodSet) int {
	realm := findSetting(e.sections, func(s *section) *string { return s.authentication.realm })
	userFile := findSetting(e.sections, func(s *section) string { return s.authentication.userFile })
	if realm == nil || userFile == "" || findSetting(e.sections, func(s *section) string { return s.authentication.authType }) != "basic" {
		e.recordFailure(errNoAuthentication)
		return http.StatusInternalServerError
	}
	e.Realm = *realm
	if userFile != e.authenticatedFile {
		directive := findSetting(e.sections, func(s *section) *Directive { return s.authentication.userFileDirective })
		user, status := e.request.Authenticator.Authenticate(userFile)
		e.deadline = time.Time{} // Password hashing has its own bound.
		if status != 0 {
			e.recordStatus(directive, status)
			return status
		}
		e.recordStep(directive, "authenticates ", user)
		e.User, e.authenticatedFile = user, userFile
	}
	if e.authorizeSections(e.sections, method, true) == decisionGranted {
		return 0
	}
	if findSetting(e.sections, func(s *section) toggle { return s.authentication.forbidsOnFailure }) == toggleOn {
		return http.StatusForbidden
	}
	return http.StatusUnauthorized
}

func (e *Evaluation) isInAnyGroup(groups []string) bool {
	groupFile := findSetting(e.sections, func(s *section) string { return s.authentication.groupFile })
	return groupFile != "" && slices.ContainsFunc(groups, func(group string) bool {
		return e.chargeWork(workPerStat) && e.request.Authenticator.IsGroupMember(groupFile, group, e.User)
	})
}
