(define (domain porter)
  (:requirements :strips :typing)
  (:types room box)
  (:predicates (at ?r - room) (door ?from ?to - room) (in ?b - box ?r - room) (holding ?b - box) (free))
  (:action walk
    :parameters (?from ?to - room)
    :precondition (and (at ?from) (door ?from ?to))
    :effect (and (not (at ?from)) (at ?to)))
  (:action lift
    :parameters (?b - box ?r - room)
    :precondition (and (at ?r) (in ?b ?r) (free))
    :effect (and (not (in ?b ?r)) (not (free)) (holding ?b)))
  (:action drop
    :parameters (?b - box ?r - room)
    :precondition (and (at ?r) (holding ?b))
    :effect (and (not (holding ?b)) (free) (in ?b ?r))))
