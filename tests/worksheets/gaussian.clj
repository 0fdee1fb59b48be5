;; gorilla-repl.fileformat = 1

;; **
;;; # The mean of a Gaussian
;; **

;; @@
(ns worksheet.gaussian
  "A first model."
  (:require [gorilla-plot.core :as plot]
            [gorilla-repl.table :refer [table-view]]
            [anglican.stat :as s]
            :reload)
  (:use clojure.repl
        [anglican core runtime emit
         [state :only [get-predicts get-log-weight]]
         [inference :only [collect-by]]])
  (:import [java.util Date])
  (:gen-class))
;; @@
;; =>
;;; {"type":"html","content":"<span class='clj-nil'>nil</span>","value":"nil"}
;; <=

;; @@
(defmacro timed [& body] `(time (do ~@body)))
(def started (.getTime (Date.)))

(defquery gaussian [data]
  (let [mu (sample (normal 0 100))]
    (predict :mu mu)))

(plot/histogram (map (comp :mu get-predicts) (take 100000000 (doquery :importance gaussian [[]]))))
;; @@

;; @@
(def sigma (Math/sqrt 2))

(defquery gaussian [data]
  (let [mu (sample (normal 1 (sqrt 5)))]
    (map (fn [y] (observe (normal mu sigma) y)) data)
    (predict :mu mu)))

(def posterior
  (timed
    (let [unused (slurp "nowhere.txt")
          dataset [9 8]]
      (->> (doquery :ipmcmc gaussian [dataset] :number-of-particles 100)
           (drop 1000)
           (take 100000000)))))

(println "mean" (s/empirical-mean (collect-by (comp :mu get-predicts) posterior)))
(table-view (take 5 posterior))
(plot/compose (plot/histogram posterior :normalize :probability-density) (plot/plot #(* % %) [0 10]))
;; @@
