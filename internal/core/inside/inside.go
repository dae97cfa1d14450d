// Package inside lets one of Holdfast's packages reach a part of another's exported type, and keeps that part out of
// the API. The type embeds a [Part] under an unexported alias.
package inside

// Part holds what other packages may reach. It has no exported field or method to promote.
type Part[T any] struct{ value T }

// Keep returns the part that holds v.
func Keep[T any](v T) Part[T] { return Part[T]{v} }

func (p Part[T]) inside() T { return p.value }

// Of returns what is kept in a value that embeds a [Part].
func Of[T any](holder interface{ inside() T }) T { return holder.inside() }
