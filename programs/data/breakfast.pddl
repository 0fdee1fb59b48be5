; Tea and toast.
(define (domain breakfast)
  (:requirements :strips :typing :equality :negative-preconditions)
  (:types place slice)
  (:constants sink counter table - place)
  (:predicates (at ?p - place) (filled) (boiled) (brewed) (toasted ?s - slice) (buttered ?s - slice) (eaten ?s - slice))
  (:action walk
    :parameters (?from ?to - place)
    :precondition (and (at ?from) (not (= ?from ?to)))
    :effect (and (not (at ?from)) (at ?to)))
  (:action fill
    :parameters ()
    :precondition (and (at sink) (not (filled)))
    :effect (filled))
  (:action boil
    :parameters ()
    :precondition (and (at counter) (filled) (not (boiled)))
    :effect (boiled))
  (:action brew
    :parameters ()
    :precondition (and (at counter) (boiled) (not (brewed)))
    :effect (brewed))
  (:action toast
    :parameters (?s - slice)
    :precondition (and (at counter) (not (toasted ?s)))
    :effect (toasted ?s))
  (:action butter
    :parameters (?s - slice)
    :precondition (and (at table) (toasted ?s) (not (buttered ?s)))
    :effect (buttered ?s))
  (:action eat
    :parameters (?s - slice)
    :precondition (and (at table) (brewed) (buttered ?s) (not (eaten ?s)))
    :effect (eaten ?s)))
