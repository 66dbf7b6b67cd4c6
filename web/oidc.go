package web

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/gin-gonic/gin"
	"golang.org/x/oauth2"

	"sluice/app"
	"sluice/internal/oidcissuer"
	"sluice/message"
)

const (
	sessionCookie = "session"
	// attemptCookiePrefix is followed by the state parameter, so that several tabs can sign in at once.
	attemptCookiePrefix = "attempt_"
	attemptLifetime     = 10 * time.Minute
	maxReturnPathBytes  = 1000
	maxUserNameBytes    = 200
)

// signInAttempt is what a browser keeps while its user is at the provider.
type signInAttempt struct {
	Nonce, CodeVerifier, RedirectURL, ReturnPath string
}

// oidcSession is a user who has signed in at the provider.
type oidcSession struct {
	ID, Name string
	// ClaimValues are the values of the role claim that web.roles listed. The role is looked up for each request, so
	// that a reload takes it away at once.
	ClaimValues []string
}

// issuerCache holds the issuer of the current settings, with its metadata and keys.
type issuerCache struct {
	mu     sync.Mutex
	url    string
	issuer *oidcissuer.Issuer
}

func (i *issuerCache) get(issuerURL string) *oidcissuer.Issuer {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.url != issuerURL {
		i.url, i.issuer = issuerURL, oidcissuer.New(issuerURL)
	}
	return i.issuer
}

// buildRedirectURL trusts the Host header, because the security middleware has checked it.
func (s *Server) buildRedirectURL(c *gin.Context, settings *app.OIDCSettings) string {
	scheme := "http"
	if s.isHTTPS(c) {
		scheme = "https"
	}
	return cmp.Or(settings.RedirectURL, scheme+"://"+c.Request.Host+app.CallbackPath)
}

// isRedirectHost reports whether a Host header names the host of web.oidc.redirectUrl.
func (s *Server) isRedirectHost(header string) bool {
	settings := s.app.Current().Web.OIDC
	if settings == nil || settings.RedirectURL == "" {
		return false
	}
	redirectURL, err := url.Parse(settings.RedirectURL)
	return err == nil && hostname(redirectURL.Host) == hostname(header)
}

// newOAuth2Config returns an error that wraps oidcissuer.ErrUnavailable if discovery fails.
func (s *Server) newOAuth2Config(
	c *gin.Context, settings *app.OIDCSettings, redirectURL string,
) (*oauth2.Config, error) {
	provider, err := s.issuers.get(settings.Issuer).Discover(c.Request.Context())
	if err != nil {
		return nil, err
	}
	return &oauth2.Config{
		ClientID:     settings.ClientID,
		ClientSecret: settings.ClientSecret.Reveal(),
		Endpoint:     provider.Endpoint(),
		RedirectURL:  redirectURL,
		Scopes:       slices.Concat([]string{oidc.ScopeOpenID, "profile"}, settings.Scopes),
	}, nil
}

// beginOIDCSignIn redirects to the provider, for the authorization code flow with PKCE.
func (s *Server) beginOIDCSignIn(c *gin.Context) {
	settings := s.app.Current().Web.OIDC
	if settings == nil {
		c.Redirect(http.StatusSeeOther, "/signin")
		return
	}
	state := rand.Text()
	attempt := signInAttempt{
		Nonce: rand.Text(), CodeVerifier: oauth2.GenerateVerifier(), RedirectURL: s.buildRedirectURL(c, settings),
		ReturnPath: sanitizeReturnPath(c.Query("next")),
	}
	config, err := s.newOAuth2Config(c, settings, attempt.RedirectURL)
	if err == nil {
		err = s.openSealedCookies(c, settings).write(attemptCookiePrefix+state, attempt, attemptLifetime)
	}
	if err != nil {
		s.failOIDCSignIn(c, err)
		return
	}
	target := config.AuthCodeURL(state, oidc.Nonce(attempt.Nonce), oauth2.S256ChallengeOption(attempt.CodeVerifier))
	c.Redirect(http.StatusSeeOther, target)
}

// sanitizeReturnPath returns path if a browser resolves it on this server, and otherwise the home page.
func sanitizeReturnPath(path string) string {
	// url.Parse rejects the control characters that a browser would remove.
	_, err := url.Parse(path)
	isLocal := strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") && !strings.Contains(path, `\`)
	if err != nil || !isLocal || len(path) > maxReturnPathBytes {
		return "/"
	}
	return path
}

// finishOIDCSignIn handles the provider's redirect.
func (s *Server) finishOIDCSignIn(c *gin.Context) {
	web := s.app.Current().Web
	if web.OIDC == nil {
		c.Redirect(http.StatusSeeOther, "/signin")
		return
	}
	cookies := s.openSealedCookies(c, web.OIDC)
	attemptCookie := attemptCookiePrefix + c.Query("state")
	attempt, isValid := cookies.read[signInAttempt](attemptCookie)
	if !isValid {
		page := signInPage{Problem: "That sign-in has expired, or was begun in another browser. Try again."}
		s.showSignIn(c, http.StatusUnauthorized, page)
		return
	}
	cookies.remove(attemptCookie)
	claims, err := s.redeemAuthorizationCode(c, web.OIDC, attempt.Value)
	if err != nil {
		s.failOIDCSignIn(c, err)
		return
	}

	session := oidcSession{ID: rand.Text(), Name: findUserName(claims)}
	claimValues := listClaimValues(claims, web.OIDC.RoleClaim)
	for _, value := range claimValues {
		if web.Roles.FindRole(value) != app.NoRole {
			session.ClaimValues = append(session.ClaimValues, value)
		}
	}
	role := web.Roles.FindRole(session.ClaimValues...)
	if role == app.NoRole {
		s.log.Warn("sign-in denied: web.roles lists no value of the user's role claim", "user", session.Name,
			"claim", web.OIDC.RoleClaim, "values", truncate(maxRunTextBytes, strings.Join(claimValues, ",")))
		cookies.remove(sessionCookie)
		s.showSignIn(c, http.StatusForbidden, signInPage{
			Problem: session.Name + " has no role in this app. Ask its administrator for one.",
		})
		return
	}
	if err := cookies.write(sessionCookie, session, web.OIDC.SessionLifetime); err != nil {
		s.failOIDCSignIn(c, err)
		return
	}
	s.log.Info("signed in", "user", session.Name, "role", role.String(), "subject", claims.Value("sub"),
		"from", c.RemoteIP())
	c.Redirect(http.StatusSeeOther, attempt.Value.ReturnPath)
}

// redeemAuthorizationCode returns the claims of the verified ID token.
func (s *Server) redeemAuthorizationCode(
	c *gin.Context, settings *app.OIDCSettings, attempt signInAttempt,
) (*message.Object, error) {
	if code := c.Query("error"); code != "" {
		return nil, fmt.Errorf("the provider returned %s: %s", code, c.Query("error_description"))
	}
	config, err := s.newOAuth2Config(c, settings, attempt.RedirectURL)
	if err != nil {
		return nil, err
	}
	issuer := s.issuers.get(settings.Issuer)
	ctx := issuer.WithClient(c.Request.Context())
	tokens, err := config.Exchange(ctx, c.Query("code"), oauth2.VerifierOption(attempt.CodeVerifier))
	if err != nil {
		return nil, fmt.Errorf("redeem the authorization code: %w", err)
	}
	rawToken, _ := tokens.Extra("id_token").(string)
	claims, err := issuer.Verify(ctx, rawToken, settings.ClientID)
	if err != nil {
		return nil, fmt.Errorf("verify the ID token: %w", err)
	}
	parsed, _ := message.ParseJSON(claims) // Without claims, the nonce does not match.
	object, _ := message.AsObject(parsed)
	if party, hasParty := object.Get("azp"); hasParty && party != any(settings.ClientID) {
		return nil, errors.New("the ID token was issued to another client, which its azp claim names")
	}
	if nonce, _ := object.Value("nonce").(string); nonce != attempt.Nonce {
		return nil, errors.New("the ID token has the nonce of another sign-in")
	}
	return object, nil
}

// failOIDCSignIn shows no detail, because the user is not known. Anybody can cause this error, so its log is sampled.
func (s *Server) failOIDCSignIn(c *gin.Context, err error) {
	s.signInLog.Write(slog.LevelWarn, "sign-in failed", "error", truncate(maxRunTextBytes, s.describeError(err)),
		"from", c.RemoteIP())
	if errors.Is(err, oidcissuer.ErrUnavailable) {
		page := signInPage{Problem: "The sign-in provider cannot be reached. The log of Sluice has the cause."}
		s.showSignIn(c, http.StatusBadGateway, page)
		return
	}
	page := signInPage{Problem: "The sign-in failed. The log of Sluice has the cause."}
	s.showSignIn(c, http.StatusUnauthorized, page)
}

func findUserName(claims *message.Object) string {
	for _, claim := range []string{"preferred_username", "email", "name", "sub"} {
		if name, _ := claims.Value(claim).(string); name != "" {
			return truncate(maxUserNameBytes, name)
		}
	}
	return "unnamed user"
}

// listClaimValues returns a claim that is a text or a list of texts. If no claim has the name, which may be a URL, its
// dots select nested objects.
func listClaimValues(claims *message.Object, name string) (values []string) {
	claim, isFound := claims.Get(name)
	if outer, rest, isNested := strings.Cut(name, "."); !isFound && isNested {
		nested, _ := message.AsObject(claims.Value(outer))
		return listClaimValues(nested, rest)
	}
	items, isList := claim.([]any)
	if !isList {
		items = []any{claim}
	}
	for _, item := range items {
		if text, _ := item.(string); text != "" {
			values = append(values, text)
		}
	}
	return values
}

// findOIDCUser returns the user of the session cookie, or the zero user.
func (s *Server) findOIDCUser(c *gin.Context) user {
	web := s.app.Current().Web
	if web.OIDC == nil {
		return user{}
	}
	session, isValid := s.openSealedCookies(c, web.OIDC).read[oidcSession](sessionCookie)
	if !isValid || s.auth.isRevoked(session.Value.ID) {
		return user{}
	}
	return user{Name: session.Value.Name, Role: web.Roles.FindRole(session.Value.ClaimValues...)}
}

// endOIDCSession removes the session cookie, and rejects any copy of it on this replica.
func (s *Server) endOIDCSession(c *gin.Context) {
	settings := s.app.Current().Web.OIDC
	if settings == nil {
		return
	}
	cookies := s.openSealedCookies(c, settings)
	if session, isValid := cookies.read[oidcSession](sessionCookie); isValid {
		s.auth.revoke(session.Value.ID, session.ExpiresAt)
		cookies.remove(sessionCookie)
	}
}
